"""Generated tables in which only a user's own columns tell the attacks."""

import numpy as np
import pandas as pd

from producers import generated
from producers.dialects.user_columns import UserColumns

ANONYMOUS = [f"V{number}" for number in range(1, 21)]
TWO_EXTRA = '[features]\nentropy = "Payload Entropy"\nttl = "TTL"\n'


def columns_file(folder, text):
    (path := folder / "columns.toml").write_text(text)
    return path


def columns(folder, text):
    return UserColumns.read(columns_file(folder, text))


def attacks_in(count):
    """In stretches, so that they fill windows."""
    return np.arange(count) % 1000 >= 800


def office(count, seed):
    """CICFlowMeter's columns and two more. By the known columns, the attacks are ordinary flows."""
    draw = np.random.default_rng(seed)
    kinds = draw.choice(len(generated.BENIGN), count, p=list(generated.BENIGN.values()))
    table = pd.DataFrame(generated.flows_of(list(generated.BENIGN), kinds, draw))
    is_attack = attacks_in(count)
    table["Payload Entropy"] = draw.normal(np.where(is_attack, 7.5, 3), 0.4).round(3)
    table["TTL"] = draw.choice([64, 128], count)
    table["Label"] = np.where(is_attack, "Tunnel", "BENIGN")
    return table


def anonymous(count, seed):
    draw = np.random.default_rng(seed)
    table = pd.DataFrame(draw.normal(size=(count, len(ANONYMOUS))).round(4), columns=ANONYMOUS)
    table.loc[attacks_in(count), ["V3", "V17"]] += 3
    return table.assign(label=attacks_in(count).astype(int))
