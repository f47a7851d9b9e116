"""Each walk-through is typed into one shell as it is printed, and every step must print what the page shows.

Only the ports are changed, to free ones.
"""

import re

import pytest

from manual import ROOT, TESTED, blocks

END_OF_STEP = "=== end of step ==="


def steps(page):
    """Each block of commands on a page, with the output that the page shows under it. No output is shown as none."""
    found = []
    for language, text in blocks(page):
        if language == "sh":
            TESTED.add((page, text))
            found.append({"commands": text, "output": ""})
        else:
            found[-1]["output"] += text
    return found


def pattern_of(shown):
    """A regular expression for the output that a page shows. Columns may be wider, and `...` is any text in a line."""
    pattern = re.escape(shown).replace(re.escape("..."), ".+")
    return re.sub(r"(\\ ){2,}", " +", pattern)


WALKTHROUGHS = {page: steps(page) for page in ("stations.md", "shops.md", "recovery.md")}


@pytest.mark.parametrize("page", WALKTHROUGHS)
def test_every_step_prints_what_the_page_shows(shell, page):
    shell.environment["checkout"] = str(ROOT)
    script = f"echo '{END_OF_STEP}'\n".join(step["commands"] for step in WALKTHROUGHS[page])
    outputs = shell.run_as_printed(script).split(END_OF_STEP + "\n")
    for step, printed in zip(WALKTHROUGHS[page], outputs, strict=True):
        shown = shell.localise(step["output"])
        assert re.fullmatch(pattern_of(shown), printed), f"{step['commands']}\nprinted:\n{printed}\nand not:\n{shown}"
