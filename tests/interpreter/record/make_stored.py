"""Makes stored/, the record that later releases must still verify: `python tests/interpreter/record/make_stored.py`.

Once a format is released, keep its record, and store the next format's beside it.
"""

import os
import shutil
import sys
import tempfile
from pathlib import Path
from unittest import mock

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parents[1]))

from records import AMENDMENT, STUDY, gappy_rows, run_to_failure  # noqa: E402
from studies import append, write_study  # noqa: E402

from caju_dsl.interpreter import api  # noqa: E402
from caju_dsl.interpreter.report import html  # noqa: E402

MODEL = "def guess(x, slope):\n    return slope * x\n"
PAGE = "<p>A record knows its page only by hash, so a short one will do.</p>\n"
LATER = """summary adjusted { p = stats.holm(gain = gain.p_above(0), spare = spare.p_above(0)) }
summary rescue { by_arm = mean(score on DEV) }
stage follow_up when result == BETTER { report adjusted }
stage retreat when result == UNDECIDED { report rescue }
"""


def main():
    shutil.rmtree(HERE / "stored", ignore_errors=True)
    protocol = write_study(HERE / "stored", "## The data is generated.\n" + STUDY + LATER, gappy_rows(), model=MODEL)
    (HERE / "stored" / ".gitattributes").write_text("* -text\n")
    with tempfile.TemporaryDirectory() as state, mock.patch.object(html, "render", return_value=PAGE):
        os.environ["XDG_STATE_HOME"] = state
        run_to_failure(protocol)
        append(protocol, AMENDMENT)
        api.amend(protocol)
        api.run(protocol)


if __name__ == "__main__":
    main()
