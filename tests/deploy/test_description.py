import json

import pytest

from mmdet_gbd import GBDError
from mmdet_gbd.deploy.description import KEY, Description

RECORD = {"format": 1, "classes": ["cat", "鱼"], "score_thr": 0.4, "tile": 64, "input_size": [80, 60]}


def test_the_record_is_as_documented_and_reads_back():
    description = Description(("cat", "鱼"), 0.4, 64, (80, 60))
    assert json.loads(description.to_metadata()[KEY]) == RECORD
    for one in (description, Description(("cat",))):
        assert Description.from_metadata(one.to_metadata(), "a.onnx") == one


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{", "not JSON"),
        ("[1]", "no format number"),
        ('{"format": 2}', "format 2, which needs a later"),
        ('{"format": 1}', "`classes`, got nothing"),
        *(
            (json.dumps({**RECORD, key: value}), f"as `{key}`")
            for key, values in {
                "classes": ([], "cat", [1]),
                "score_thr": (1.5, "0.3", float("nan")),
                "tile": (5, True, None),
                "input_size": ([80], [80, 0], 80, [80.0, 60]),
            }.items()
            for value in values
        ),
    ],
)
def test_a_bad_record_is_refused(text, message):
    with pytest.raises(GBDError, match=f"^a.onnx: .*{message}"):
        Description.from_metadata({KEY: text}, "a.onnx")
