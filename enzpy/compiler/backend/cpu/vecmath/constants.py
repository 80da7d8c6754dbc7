"""Constants with enough digits to be split into several floating-point numbers."""

from fractions import Fraction

LN2 = Fraction("0.693147180559945309417232121458176568075500134")
HALF_PI = Fraction("1.570796326794896619231321691639751442098584699687552910487")
