; Three recursions that make an object at every call, and that no inlining could flatten.

(struct Range (from int) (to int))
(struct Summary (sum int) (least int) (most int))
(struct Counter (calls int))

; Each call takes a new range, and returns a new summary.
(fn summarize ((range Range) (sample (fn int int))) Summary
  (let from (get range from))
  (let to (get range to))
  (if (== (+ from 1) to)
    (do (let x (sample from)) (new Summary x x x))
    (do
      (let middle (/ (+ from to) 2))
      (let left (summarize (new Range from middle) sample))
      (let right (summarize (new Range middle to) sample))
      (new Summary
        (+ (get left sum) (get right sum))
        (if (< (get left least) (get right least)) (get left least) (get right least))
        (if (< (get left most) (get right most)) (get right most) (get left most))))))

; The calls share one counter, whose count a handler reads after a throw.
(fn collatz ((n int) (counter Counter)) int
  (put counter calls (+ (get counter calls) 1))
  (if (== n 1) (throw 0))
  (collatz (if (== (% n 2) 0) (/ n 2) (+ (* 3 n) 1)) counter))

(fn steps ((n int)) int
  (let counter (new Counter 0))
  (try (collatz n counter) stop (get counter calls)))

; Each queen wraps the test of the queens above it. The chain must exist, but dies with the calls.
(fn queens ((size int) (row int) (is_free (fn int int bool))) int
  (let found (if (== row size) 1 0))
  (let column 0)
  (while (if (< row size) (< column size) false)
    (if (is_free row column)
      (set found (+ found (queens size (+ row 1)
        (lambda ((r int) (c int)) bool
          (let apart (- c column))
          (if (== (* apart (- (* apart apart) (* (- r row) (- r row)))) 0) false (is_free r c)))))))
    (set column (+ column 1)))
  found)

(fn work ((size int)) int
  (let modulus 1009)
  (let all (summarize (new Range 0 (* size (* size size))) (lambda ((i int)) int (% (* i i) modulus))))
  (let total (+ (get all sum) (- (get all most) (get all least))))
  (let n 1)
  (while (< n (* size size)) (set total (+ total (steps n))) (set n (+ n 1)))
  (+ total (queens (+ 4 (/ size 32)) 0 (lambda ((r int) (c int)) bool true))))

(fn main () int (work 200))
