"""The studies' own figures, on the complete data sets, to be shown beside ours."""

BRIDGE = "Bhilwarawala et al. 2026, BRIDGE and TCH-Net v2"
TAD_IDS = "Pulikanti 2025, TAD-IDS"


def _table(columns: str, rows: dict[str, tuple[float, ...]]) -> dict[str, dict[str, float]]:
    return {name: dict(zip(columns.split(), row, strict=False)) for name, row in rows.items()}


TEMPORAL = _table(
    "random_f1 by_day_f1 oracle_f1 oracle_threshold",
    {
        "logistic-regression": (0.8226, 0.5617, 0.5793, 0.60),
        "random-forest": (0.9962, 0.4349, 0.6183, 0.06),
        # The networks' random-split figures are of models that were trained by day.
        "flat-mlp": (0.6318, 0.4271, 0.6160, 0.14),
        "grouped": (0.6437, 0.4323, 0.5332, 0.13),
        "tad-ids": (0.6525, 0.4440, 0.6789, 0.15),
    },
)
IN_DISTRIBUTION = _table(
    "f1 auc mcc latency_ms",
    {
        "tch-net": (0.8834, 0.9685, 0.7953, 8.902),
        "t-net": (0.8827,),
        "h-net": (0.9017,),
        "transformer": (0.8938, 0.9747, 0.8121, 1.786),
        "bilstm": (0.8536, 0.9551, 0.7372, 1.995),
        "bigru": (0.8518, 0.9528, 0.7351, 1.175),
        "cnn-lstm": (0.8424, 0.9441, 0.7190, 1.199),
        "cnn": (0.8401, 0.9434, 0.7145, 0.943),
        "deep-defense": (0.8171, 0.9275, 0.6698),
        "graphsage": (0.7885, 0.9094, 0.6136),
        "xgboost": (0.7869, 0.9146, 0.6420),
        "kitsune": (0.7710, 0.8897, 0.5780),
        "iot-dnn": (0.7549, 0.8699, 0.5499),
        "mlp": (0.7473, 0.8621, 0.5408, 0.640),
        "random-forest": (0.6404, 0.8686, 0.5128),
    },
)
ABLATION = _table(
    "f1",
    {
        "tch-net": (0.8840,),
        "t-net": (0.8827,),
        "h-net": (0.9017,),
        "tch-net-path1": (0.8681,),
        "tch-net-concat": (0.8842,),
        "tch-net-no-reconstruction": (0.8821,),
        "tch-net-no-coral": (0.8835,),
        "tch-net-core": (0.8691,),
    },
)
LEAVE_ONE_OUT = _table(
    "calibrated_f1 zero_shot_f1 adapted_f1",
    {
        "tch-net": (0.6275, 0.1788, 0.5231),
        "h-net": (0.6185,),
        "transformer": (0.6631,),
        "cnn": (0.6586,),
        "cnn-lstm": (0.6289,),
        "bigru": (0.6283,),
        "mlp": (0.6277,),
    },
)
