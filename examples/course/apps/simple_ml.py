from simple_ml import *  # noqa: F403
