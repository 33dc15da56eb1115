"""Settings for tests that call the workers directly."""

from tests import tiny
from wordqe.schemas.settings import Model, Settings


def tiny_settings(architecture="m2m100", **changes):
    names = {"translator": architecture, "encoder": "encoder", "similarity": "labse"}
    models = {key: Model(name=str(tiny.checkpoint(name))) for key, name in names.items() if key not in changes}
    return Settings(**{"src_lang": "en", "tgt_lang": "de", "precision": "fp32", **models, **changes})
