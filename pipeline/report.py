"""`wordqe report`: one page on what a dataset's rows are like."""

import os
from pathlib import Path

from ..schemas.errors import WordqeError
from ..workers.dataset.reader import DatasetReader
from ..workers.evaluation.tag_files import stream_tagged
from ..workers.pages.rendering import check_page_name, save_page
from .dashboard.pages import chart_pages
from .dashboard.profiles import Profile, dataset_profiles, tagged_profile


def report(
    folder: str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    tagged: str | os.PathLike[str] | None = None,
    pair: str | None = None,
) -> Path:
    """Writes an HTML file with plots of a dataset's finished rows, and returns its path: `out`, or NAME-report.html.

    `tagged` holds people's tags, to plot beside them. Its `pair` is by default the dataset's, if that has only one.
    """
    dataset = DatasetReader(folder, allow_incomplete=True)
    manifest, name = dataset.manifest, dataset.store.url.rpartition("/")[2]
    check_page_name(page := Path(out or f"{name}-report.html"))
    if pair and not tagged:
        raise WordqeError("--pair names the pair of a tagged set; give --tagged too, or leave it out")
    people = None
    if tagged:
        pair = pair or (dataset.one_pair(None) if len(manifest.pairs) == 1 else None)
        if not (people := tagged_profile(stream_tagged(tagged, pair, split=["mt"]))).words:
            raise WordqeError(f"{tagged}: has no tags for MT words; give a set that has")
    if not (splits := dataset_profiles(dataset))["pair"]:
        raise WordqeError(f"{dataset.store.url}: has no labelled row to report on; see `wordqe status`")
    content = chart_pages().render(
        "report.html",
        name=name,
        manifest=manifest,
        whole=sum(splits["pair"].values(), Profile()),
        splits=splits,
        people=people,
        people_name=tagged and Path(tagged).name,
    )
    save_page(content, page)
    return page
