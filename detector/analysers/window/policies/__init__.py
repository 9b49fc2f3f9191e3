"""BatchNorm policies: ours, the published ones, and those of plug-ins."""
