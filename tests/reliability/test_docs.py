"""Each page's Python code runs, from top to bottom."""

import re

import pytest
from support import ROOT, run_command

PAGES = {
    page.name: "\n".join(blocks)
    for page in sorted((ROOT / "docs").glob("*.md"))
    if (blocks := re.findall(r"^```python\n(.*?)^```", page.read_text(), re.S | re.M))
}

# What a page that shows only fragments takes for granted.
GIVEN = """
import os, numpy, pytest, safetensors.torch, torch
import pyneedle as ndl
from pyneedle import data, nn, optim

model, torch_model = nn.Linear(3, 2), torch.nn.Linear(3, 2)
optimizer = optim.Adam(model.parameters())
schedule = optim.CosineAnnealingLR(optimizer, T_max=2)
loader = data.DataLoader(data.NDArrayDataset(numpy.ones((4, 3), "float32")), batch_size=2)
path, epochs, losses = "run.safetensors", 2, []
next_batch = lambda: ndl.ones(2, 3)
loss_on = lambda model, x: model(x).sum()
evaluate = lambda model: loss_on(model, next_batch()).item()
step = train_one_epoch = lambda: evaluate(model)
"""


@pytest.mark.workstation
@pytest.mark.parametrize("page", PAGES)
def test_the_code_of_a_page_runs(page, tmp_path):
    source = PAGES[page] if PAGES[page].startswith("import") else GIVEN + PAGES[page]
    result = run_command("-c", source, cwd=tmp_path)
    assert result.returncode == 0, result.stderr


def test_every_link_between_pages_leads_somewhere():
    for page in (*ROOT.glob("*.md"), *(ROOT / "docs").glob("*.md")):
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), f"{page.name} links to {file}"
            if anchor:
                titles = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
                anchors = [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]
                assert anchor in anchors, f"{page.name} links to {file}#{anchor}"
