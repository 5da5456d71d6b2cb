; An iterator is a closure that gives the next number, and throws when there is none.

(struct Cursor (next int))

(fn range ((end int)) (fn int)
  (let cursor (new Cursor 0))
  (lambda () int
    (let next (get cursor next))
    (if (== next end) (throw 0))
    (put cursor next (+ next 1))
    next))

(fn map ((source (fn int)) (change (fn int int))) (fn int)
  (lambda () int (change (source))))

(fn filter ((source (fn int)) (wanted (fn int bool))) (fn int)
  (lambda () int
    (let item 0)
    (while (do (set item (source)) (== (wanted item) false)))
    item))

(fn sum ((source (fn int))) int
  (let total 0)
  (try (while true (set total (+ total (source)))) end total))

(fn main () int
  (let factor 3)
  (let scaled (map (range 100) (lambda ((x int)) int (* x factor))))
  (sum (filter scaled (lambda ((x int)) bool (== (% x 2) 0)))))
