//! The settings of built-in passes as text, such as `peel:max_growth=100`.

use super::pass::Pass;

/// One setting of a pass.
#[derive(PartialEq)]
pub(in crate::passes) enum Setting<'a> {
    Count(&'a mut usize),
    Flag(&'a mut bool),
}

/// A pass whose settings are listed once, for both printing and parsing.
pub(in crate::passes) trait Configurable: Pass + Clone + Default {
    fn settings_mut(&mut self) -> Vec<(&'static str, Setting<'_>)>;

    /// The value of [`Pass::settings`].
    fn changed_settings(&self) -> String {
        let (mut own, mut default) = (self.clone(), Self::default());
        let pairs = own.settings_mut().into_iter().zip(default.settings_mut());
        let changed = pairs.filter(|(own, default)| own != default);
        changed
            .map(|((name, setting), _)| match setting {
                Setting::Count(count) => format!(":{name}={count}"),
                Setting::Flag(flag) => format!(":{name}={flag}"),
            })
            .collect()
    }

    /// The pass with settings of the form `name=value`, or what is wrong with one.
    fn configured(assignments: &[&str]) -> Result<Self, String> {
        let mut pass = Self::default();
        let pass_name = pass.name();
        for assignment in assignments {
            let (name, value) = assignment.split_once('=').unwrap_or((assignment, ""));
            let mut settings = pass.settings_mut();
            let wrong = |kind| format!("`{name}` of `{pass_name}` must be {kind}, not `{value}`");
            match settings.iter_mut().find(|setting| setting.0 == name) {
                Some((_, Setting::Count(count))) => {
                    **count = value.parse().map_err(|_| wrong("a count"))?
                }
                Some((_, Setting::Flag(flag))) => {
                    **flag = value.parse().map_err(|_| wrong("true or false"))?
                }
                None => {
                    let known =
                        settings.iter().map(|setting| setting.0).collect::<Vec<_>>().join(", ");
                    return Err(format!(
                        "`{pass_name}` has no setting `{name}`; its settings are {known}"
                    ));
                }
            }
        }
        Ok(pass)
    }
}
