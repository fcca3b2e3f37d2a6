"""Print docs/settings.md from the settings' own descriptions: python scripts/settings_page.py > docs/settings.md"""

import json

from trierec.config.presets import PRESETS, flatten, resolve
from trierec.config.settings import Settings

OPENING = """# Settings

Give a setting as `--set training.epochs=20`, in a TOML file with `--config`, or as
`Recommender(settings={"training.epochs": 20})`. A value after `--set` is read as JSON, or else as text. Later sources
win: the preset, `--model`, the file, `--set`, then flags such as `--epochs`. An unknown key is refused with the nearest
match. `Recommender.settings` shows a trained model's, with those that were left to the data filled in.

```toml
[training]
minutes = 10

[data]
row_rules = { Quantity = { gt = 0 } }
```

The defaults are those of the preset `default`; [what the others change](#presets) is at the end. This page is made by
`scripts/settings_page.py`."""


def shown(value):
    return "unset" if value is None else f"`{json.dumps(value)}`"


def page():
    defaults, blocks = flatten(resolve().model_dump()), [OPENING]
    for section, group in Settings.model_fields.items():
        rows = [
            f"| `{name}` | {shown(defaults[f'{section}.{name}'])} | {' '.join(field.description.split())} |"
            for name, field in group.annotation.model_fields.items()
        ]
        table = "\n".join(["| Setting | Default | Meaning |", "|---|---|---|", *rows])
        blocks += [f"## {section}", group.annotation.__doc__, table]
    others = {name: flatten(resolve(name).model_dump()) for name in PRESETS if name != "default"}
    rows = [f"| Setting | {' | '.join(f'`{name}`' for name in others)} |", "|---" * (1 + len(others)) + "|"]
    for key, default in defaults.items():
        if any(cells := ["" if each[key] == default else shown(each[key]) for each in others.values()]):
            rows.append(f"| `{key}` | {' | '.join(cells)} |")
    return "\n\n".join([*blocks, "## Presets", "\n".join(rows)])


if __name__ == "__main__":
    print(page())
