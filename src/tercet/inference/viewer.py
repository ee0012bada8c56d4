"""Attention maps as one page that works offline."""

import base64

from jinja2 import Environment, PackageLoader

from tercet.models.attention import AttentionMaps


def attention_page(text: str, maps: list[AttentionMaps]) -> str:
    kinds = [
        {
            "title": kind.title,
            "queries": kind.queries,
            "keys": kind.keys,
            "layers": kind.layers,
            "heads": kind.weights.shape[1],
            "weights": base64.b64encode((kind.weights * 255).round().astype("uint8").tobytes()).decode(),
            "picture": kind.picture and kind.picture._asdict() | {"png": base64.b64encode(kind.picture.png).decode()},
        }
        for kind in sorted(maps, key=lambda kind: kind.picture is None)
    ]
    templates = Environment(loader=PackageLoader("tercet.inference"), autoescape=True)
    return templates.get_template("attention.html.jinja").render(text=text, kinds=kinds)
