from mlp_resnet import *  # noqa: F403
