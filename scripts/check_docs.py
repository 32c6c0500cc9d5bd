"""Checks the manual's links, and that it has every alert and reason. Run it from the checkout."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

CHART = Path("charts/response-store-operator")
ON_CALL = Path("docs/operations.md")


def prose(page: Path) -> str:
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors(page: Path) -> set[str]:
    """Those that GitHub makes of the headings, and those that are written out."""
    text = prose(page)
    headings = re.findall(r"^#+ (.*)", text, flags=re.MULTILINE)
    made = {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}
    return made | set(re.findall(r'<a id="(.*?)">', text))


def leads_somewhere(link: str, source: Path, base: Path) -> bool:
    path, _, anchor = link.partition("#")
    target = base / path if path else source
    return target.exists() and (not anchor or anchor in anchors(target))


def dead_links() -> Iterator[str]:
    for page in [*Path().glob("*.md"), *Path("docs").rglob("*.md"), CHART / "README.md"]:
        for link in re.findall(r"\]\((\S+?)\)", prose(page)):
            if "://" not in link and not leads_somewhere(link, page, page.parent):
                yield f"{page} links to {link}, which does not exist"


def dead_mentions() -> Iterator[str]:
    """Messages, comments, tests and the alerts' links name a page from the checkout's root."""
    for folder in ["benches", "charts", "examples", "scripts", "src", "tests"]:
        for file in filter(Path.is_file, Path(folder).rglob("*")):
            text = file.read_text(errors="ignore")
            for link in re.findall(r"\bdocs/[\w/-]+\.md(?:#[\w-]+)?", text):
                if not leads_somewhere(link, file, Path()):
                    yield f"{file} names {link}, which does not exist"


def missing_rows() -> Iterator[str]:
    rows = [line for line in prose(ON_CALL).splitlines() if line.startswith("| ")]
    alerts = re.findall(r"- alert: (\w+)", (CHART / "files/alerts.yaml").read_text())
    for alert in alerts:
        if not any(f'<a id="{alert.lower()}">' in row and "`kubectl " in row for row in rows):
            yield f"{ON_CALL} needs a row for {alert}, with its anchor and the command to type"

    source = Path("src/api/conditions.rs").read_text()
    variants = source.split("pub enum Reason {")[1].split("}")[0]
    for reason in re.findall(r"^ +(\w+),$", variants, flags=re.MULTILINE):
        if not any(f"`{reason}`" in row.split("|")[1] for row in rows):
            yield f"{ON_CALL} needs a row for the reason {reason}"


if __name__ == "__main__":
    faults = [*dead_links(), *dead_mentions(), *missing_rows()]
    sys.exit("\n".join(faults) or None)
