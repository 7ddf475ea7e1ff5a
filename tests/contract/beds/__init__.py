"""One module for each place that the contract runs in. Each has `opened(folder)`, which yields a
`Bed`, and may have `MARKS`, and `SHOWN` for the tests' ids. A new module is found by itself."""
