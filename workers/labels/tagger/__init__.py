"""The trained judge: a tagger from `wordqe train` that reads the reference too, and that `--judge` takes."""
