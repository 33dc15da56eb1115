"""From users' files to the shards that workers take. For one language pair:

    inputs = survey(corpora, pair)
    excluded = read_exclusions(files, pair)
    warnings = [check_languages(one) for one in inputs]
    for shard in shards(inputs, shard_size, excluded, wanted):
        ...

`survey(corpora: Sequence[Corpus], pair) -> list[Input]`
    Expands globs and zips, pairs line-aligned files, and reads everything once, so that bad input is refused before
    any model loads. A command line's INPUT arguments are one `Corpus(files=...)`, whose other fields are the flags
    --format, --columns, --header/--no-header, --encoding and --limit, which error messages name. An `Input` has
    - `name`: for the `input` column and the manifest; unique in the pair, free of credentials and of the working folder
    - `digest`: of the rows as read, so it covers columns, encoding and limit
    - `rows`, and `shard_count(shard_size)`
    - `sample`: up to 64 runs from evenly across it, in order. A run is a list of up to 8 neighbouring
      `Row(line, src, ref)`, less those that would be rejected for their own text.
    Appending a corpus changes nothing about the inputs before it.

`read_exclusions(files: Sequence[str], pair) -> Exclusions`
    The sentences of test sets. `.digest` belongs in the fingerprint.

`check_languages(input) -> str | None`
    One line if the sides are swapped or in another language.

`shards(inputs, shard_size, excluded=None, wanted: Collection[int] | None = None) -> Iterator[Shard]`
    A `Shard` has `index`, counted from 0 through all the inputs, `rows` (STAGED, perhaps empty) and `rejects`
    (REJECTS). Together they hold `shard_size` consecutive rows of one input, or its last ones. Shards that are not
    wanted only feed deduplication.
"""

from .exclusions import Exclusions, read_exclusions
from .identify import check_languages
from .inputs import Input, Row, survey
from .staging import Shard, shards

__all__ = ["Exclusions", "Input", "Row", "Shard", "check_languages", "read_exclusions", "shards", "survey"]
