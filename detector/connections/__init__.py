"""The one stage that turns a sensor's records into connections. `stage.py` names its steps, in order."""
