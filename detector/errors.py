"""Failures that a user can act on. The command line prints each as one line."""


class DriftgateError(Exception):
    """The root of every error that driftgate raises on purpose."""


class InputError(DriftgateError):
    """A file, table or option cannot be used as given."""


class UnrelatedFileError(InputError):
    """A readable file holds something other than flows."""


class NoFlowsError(InputError):
    """A file has the columns of flows, and not one row that is a flow."""


class MessageError(DriftgateError):
    """A Kafka message or a stored snapshot cannot be decoded."""


class CheckpointError(DriftgateError):
    """A checkpoint is missing, corrupt or unfit to serve."""


class BrokerError(DriftgateError):
    """Kafka cannot be reached, refused a request or lost data."""


class LostRecordsError(BrokerError):
    """The broker no longer has records that were still needed."""
