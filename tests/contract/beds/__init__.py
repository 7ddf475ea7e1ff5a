"""One module for each place that the contract runs in. Each has `opened(folder)`, which yields a
`Bed`, and may have `MARKS`. A module that is added here is found by itself."""
