"""The separate job that trains quality estimators on the datasets, and fine-tunes the translator."""
