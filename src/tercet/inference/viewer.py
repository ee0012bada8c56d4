"""Attention maps as one page that works offline."""

import base64

from jinja2 import Environment, PackageLoader

from tercet.models.attention import AttentionMaps


def attention_page(text: str, maps: list[AttentionMaps]) -> str:
    kinds = [
        {
            "title": one.title,
            "queries": one.queries,
            "keys": one.keys,
            "layers": one.weights.shape[0],
            "heads": one.weights.shape[1],
            "weights": base64.b64encode((one.weights * 255).round().astype("uint8").tobytes()).decode(),
            "picture": one.picture and one.picture._asdict() | {"png": base64.b64encode(one.picture.png).decode()},
        }
        for one in sorted(maps, key=lambda one: one.picture is None)
    ]
    templates = Environment(loader=PackageLoader("tercet.inference"), autoescape=True)
    return templates.get_template("attention.html.jinja").render(text=text, kinds=kinds)
