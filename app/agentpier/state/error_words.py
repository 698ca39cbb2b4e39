"""The language of error messages, which tells nothing of a prompt that happens to use it too."""

import errno
import os
from http import HTTPStatus

_PHRASES = """
rate limit reached, rate limit exceeded, rate limit, too many tokens, too long, too large,
try again later, try again, timed out, no such file, does not exist, not allowed, not supported,
access denied, connection reset, connection refused, connection closed, context length,
context window, api key, out of memory, quota exceeded, exceeded your current quota,
is overloaded, is required, is not valid, is not available, internal error, server error,
the run was aborted, object keys must be strings, multipart form data,
division by zero, most recent call last
"""

STOCK_PHRASES = [
    *_PHRASES.split(","),
    *(os.strerror(code) for code in errno.errorcode),
    *(status.phrase for status in HTTPStatus),
]
"""Each of these stays wherever it stands whole, if it has several words."""

_WORDS = """
a about after again against all allowed already an and another any are argument arguments array as
at attempt authentication available bad balance be because been before being below between billing
block blocked body bool boolean busy but by byte bytes call called calls can cancelled cannot
capacity character contents enum float int str trailing truncated
characters check choices client closed code command completion configured connect connection
contact contain contains content context could credit current currently data day demand denied
deprecated details did directory disabled do does down due during each empty ended endpoint error
errno exceed exceeded exceeds exception exist exists exit expected expired failed failure false
field file filter filtered finish flagged folder for forbidden format found from function gateway
get given got had has have high however id if image in incorrect index input instead insufficient
integer internal into invalid is issue it item its json key large later least length less limit
limited limits line list long longer malformed many match max maximum may message messages method
min minimum minute missing model models more most ms must name no none not now null number object
of on once one only open or organization out output outside over overloaded parameter parse path
per permission plan please policy process processing prompt property provided provider quota range
rate reached read reason received reduce refused rejected request requested requests required
resource response result resulted retry returned role run safety schema second seconds sent server
service set should size status stream string support supported system temporarily text than that
the their there these this time timeout to token tokens too tool tools true try type unable
unauthorized unavailable unexpected unknown unrecognized unsupported up upstream url usage use
used user using valid validation value wait was we were when which while will with within without
workspace would write wrong you your
"""

COMMON_WORDS = frozenset(_WORDS.split())
"""Each of these stays unless it is in quotation marks, or one of three in a row that are quoted."""
