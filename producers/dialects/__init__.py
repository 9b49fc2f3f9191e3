"""Each flow extractor's columns as a table, and the choice between the tables."""

from collections.abc import Collection

from producers.dialects import cicflowmeter, clouds, datasets, netflow, nfstream, sensors
from producers.dialects.dialect import Dialect

DIALECTS: tuple[Dialect, ...] = (
    *clouds.DIALECTS,
    *sensors.DIALECTS,
    *netflow.DIALECTS,
    nfstream.DIALECT,
    *datasets.DIALECTS,
    *cicflowmeter.DIALECTS,
)


def recognise(columns: Collection[str]) -> Dialect | None:
    """The dialect that explains most of these normalised column names; of equals, the one declared first."""
    fitting = [dialect for dialect in DIALECTS if dialect.fits(columns)]
    return max(fitting, key=lambda dialect: len(dialect.feature_columns(columns)), default=None)
