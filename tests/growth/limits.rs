//! How much optimizing may cost.

/// One measure of one input.
#[derive(Clone, Copy)]
pub(crate) struct Cost {
    /// For reading, optimizing and printing.
    pub(crate) optimized: u64,
    /// For only reading and printing.
    pub(crate) plain: u64,
    /// The size of the input.
    pub(crate) size: usize,
}

pub(crate) struct Limit {
    measure: &'static str,
    /// The most that `optimized` may be, as a multiple of `plain`.
    ratio: f64,
    /// The most that the cost for each byte of input may rise when the input is four times as large. A
    /// linear cost gives 1 and a quadratic one 4. Tables that double make bytes less smooth than
    /// instructions.
    growth: f64,
}

pub(crate) const ALLOCATED: Limit = Limit { measure: "bytes allocated", ratio: 20.0, growth: 1.8 };
pub(crate) const PEAK: Limit = Limit { measure: "peak bytes", ratio: 10.0, growth: 1.8 };
pub(crate) const OUTPUT: Limit = Limit { measure: "bytes printed", ratio: 30.0, growth: 1.8 };
pub(crate) const INSTRUCTIONS: Limit = Limit { measure: "instructions", ratio: 20.0, growth: 1.3 };

impl Limit {
    /// Judges the costs of one input, or of a smaller and a larger one of the same shape.
    pub(crate) fn judge(&self, costs: &[Cost]) -> Result<(), String> {
        let ratios: Vec<f64> =
            costs.iter().map(|cost| cost.optimized as f64 / cost.plain as f64).collect();
        let (measure, large) = (self.measure, ratios[ratios.len() - 1]);
        if std::env::args().any(|argument| argument == "--nocapture") {
            println!("{measure}: {ratios:.2?} times those of reading and printing");
        }
        // A small input may be given a fixed allowance that is large beside it.
        if large > self.ratio {
            return Err(format!("{measure}: {ratios:.1?} times those of reading and printing"));
        }
        // Reading counts at its lowest rate, so that a quadratic reader cannot hide a quadratic pass.
        let per_byte = |amount: u64, cost: &Cost| amount as f64 / cost.size as f64;
        let reading = costs.iter().map(|cost| per_byte(cost.plain, cost)).fold(f64::MAX, f64::min);
        let rate =
            |cost: &Cost| 1.0 + per_byte(cost.optimized.saturating_sub(cost.plain), cost) / reading;
        let rates: Vec<f64> = costs.iter().map(rate).collect();
        if rates[rates.len() - 1] > self.growth * rates[0] {
            return Err(format!("{measure} grow faster than the input: {rates:.2?} for each byte"));
        }
        Ok(())
    }
}
