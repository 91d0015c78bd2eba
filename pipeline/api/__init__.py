from .running import *
