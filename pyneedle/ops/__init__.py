"""Differentiable operations: a function for each, and the classes that needle has."""

from pyneedle.ops.arithmetic import *
from pyneedle.ops.attend import *
from pyneedle.ops.convolution import *
from pyneedle.ops.custom import *
from pyneedle.ops.joining import *
from pyneedle.ops.linalg import *
from pyneedle.ops.lookup import *
from pyneedle.ops.loss import *
from pyneedle.ops.masking import *
from pyneedle.ops.norm import *
from pyneedle.ops.pooling import *
from pyneedle.ops.recurrent import *
from pyneedle.ops.reductions import *
from pyneedle.ops.row_softmax import *
from pyneedle.ops.selection import *
from pyneedle.ops.shape import *
from pyneedle.ops.smooth_relu import *
from pyneedle.ops.tuples import *
from pyneedle.ops.unary import *
