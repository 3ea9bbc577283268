"""Why a pretrained model finds a review positive or negative. The reviews are made up.

python examples/text.py [FOLDER]
"""

import sys
from itertools import product
from pathlib import Path

import kleor_dist as kd

folder = Path(sys.argv[1] if sys.argv[1:] else "text-example")
subjects = "The plot", "The acting", "The music", "The ending"
verdicts = "is superb", "is decent", "is fine, if slow", "is thin", "drags", "is dreadful"
reviews = [f"{subject} {verdict}." for subject, verdict in product(subjects, verdicts)]

projection = kd.PretrainedProjection("distilbert/distilbert-base-uncased-finetuned-sst-2-english")
index = kd.build_index(reviews, folder / "cases.zarr", projection=projection)
result = index.explain(["A lovely, moving film.", "Two hours that I want back."])
result.save_report(folder / "report.html")
print(result.to_frame()[["query_text", "target", "text", "nun_text"]].to_string())
