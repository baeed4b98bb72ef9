"""Makes a figure's SVG part of the page."""

import re
from typing import Any
from xml.etree import ElementTree

from markupsafe import Markup

from caju_dsl.kernels import drawing

LINK = "{http://www.w3.org/1999/xlink}href"
THEMED = {
    drawing.INK: "ink",
    drawing.MUTED: "muted",
    drawing.RULE: "rule",
    drawing.GRID: "line",
    drawing.COLOURS[0]: "blue",
}
FONTS = re.compile(r"font-family: [^;]*|(?<=px) '[^;]*")


def inline(figure: dict[str, Any], name: str) -> Markup:
    """With the page's colours and fonts, and with ids that start with `name`, so that no two figures share one."""
    root = ElementTree.fromstring(drawing.draw(figure))
    for parent in list(root.iter()):
        parent[:] = [child for child in parent if not child.tag.endswith(("}style", "}metadata"))]
        parent.tag, parent.tail = parent.tag.partition("}")[2], None
        if parent.tag != "text":
            parent.text = None
        _restyle(parent, name)
    for group in root.iter("g"):  # each of thousands of points would repeat its style
        if len(styles := {each.get("style", "") for each in group}) == 1 and {e.tag for e in group} == {"use"}:
            group.set("style", styles.pop())
            for each in group:
                each.attrib.pop("style", None)
    root.attrib = {"viewBox": root.attrib["viewBox"], "class": "drawn"}
    return Markup(ElementTree.tostring(root, encoding="unicode"))


def _restyle(element: ElementTree.Element, name: str) -> None:
    attributes = element.attrib
    if LINK in attributes:
        attributes["href"] = attributes.pop(LINK).replace("#", f"#{name}")
        attributes.update({key: f"{float(attributes[key]):.1f}" for key in "xy" if key in attributes})
    if "id" in attributes:
        attributes["id"] = name + attributes["id"]
    for key in attributes.keys() & {"style", "clip-path"}:
        value = FONTS.sub("", attributes[key]).replace("url(#", f"url(#{name}")
        for colour, variable in THEMED.items():
            value = value.replace(colour, f"var(--{variable})")
        attributes[key] = value
