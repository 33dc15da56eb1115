"""A reader for each format of tags. Each yields a `Sentence` at a time; `tag_files` chooses among them."""
