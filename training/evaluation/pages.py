"""Self-contained HTML for reports. All text is escaped here."""

import io
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from html import escape

import matplotlib
import pandas as pd
from matplotlib.figure import Figure

_STYLE = """
html{background:#fff}body{font:16px/1.5 system-ui,sans-serif;max-width:74rem;margin:2rem auto;padding:0 1rem;color:#222}
div{overflow-x:auto}table{border-collapse:collapse;font-size:.9rem;font-variant-numeric:tabular-nums}
td,th{padding:.2rem .6rem;text-align:right;vertical-align:bottom;border-bottom:1px solid #ddd}td{white-space:nowrap}
td:first-child,th:first-child{text-align:left}svg{max-width:100%;height:auto}p{overflow-wrap:anywhere}
"""


def drawing_style() -> AbstractContextManager[None]:
    """Within it, a dollar sign in a name is no formula."""
    return matplotlib.rc_context({"text.parse_math": False, "pdf.fonttype": 42, "font.size": 9})


def page(title: str, paragraphs: Iterable[str], sections: Mapping[str, Figure | Sequence[Mapping[str, str]]]) -> str:
    """A section is a figure or the rows of a table."""
    parts = [f"<p>{escape(text)}</p>" for text in paragraphs]
    for heading, content in sections.items():
        body = (
            _svg(content)
            if isinstance(content, Figure)
            else pd.DataFrame(content).to_html(index=False, border=0, na_rep="")
        )
        parts.append(f"<h2>{escape(heading)}</h2><div>{body}</div>")
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        f"<title>{escape(title)}</title><style>{_STYLE}</style><h1>{escape(title)}</h1>{''.join(parts)}</html>"
    )


def _svg(figure: Figure) -> str:
    drawing = io.StringIO()
    figure.savefig(drawing, format="svg", metadata={"Creator": None, "Date": None})
    return drawing.getvalue()[drawing.getvalue().index("<svg") :]
