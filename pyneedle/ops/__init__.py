"""Differentiable operations: a function for each, and the classes that needle has."""

from pyneedle.ops.activations import *
from pyneedle.ops.arithmetic import *
from pyneedle.ops.attention import *
from pyneedle.ops.convolution import *
from pyneedle.ops.custom import *
from pyneedle.ops.dropout import *
from pyneedle.ops.joining import *
from pyneedle.ops.linalg import *
from pyneedle.ops.lookup import *
from pyneedle.ops.loss import *
from pyneedle.ops.norm import *
from pyneedle.ops.pooling import *
from pyneedle.ops.recurrent import *
from pyneedle.ops.reductions import *
from pyneedle.ops.selection import *
from pyneedle.ops.shape import *
from pyneedle.ops.softmax import *
from pyneedle.ops.tuples import *
from pyneedle.ops.unary import *
