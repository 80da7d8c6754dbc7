"""Inlining and the removal of dead code from functions, as whole texts before and after."""

from textwrap import dedent

from enzpy.compiler.ir.exact import show_exactly
from enzpy.compiler.ir.parser import parse
from enzpy.compiler.optimise.inlining import inline_calls
from enzpy.compiler.optimise.scalar.dead_code import drop_dead_code


def turns(transform, before, after):
    assert show_exactly(transform(parse(dedent(before)))) == dedent(after)


def test_a_function_that_is_called_once_is_inlined():
    before = """\
        func f(%x: f64):
          %once: function = function {shared=True}
          with (%self: function, %a: f64):
            %b = sin %a
            return %b
          %twice: function = function {shared=True}
          with (%self: function, %c: f64):
            %d = cos %c
            return %d
          %0: f64 = call %once, %x
          %1: f64 = call %twice, %0
          %2: f64 = call %twice, %1
          return %2
        """
    after = """\
        func f(%x: f64):
          %twice: function = function {shared=True}
          with (%self: function, %c: f64):
            %d = cos %c
            yield %d
          %b = sin %x
          %0: f64 = call %twice, %b
          %1: f64 = call %twice, %0
          return %1
        """
    turns(inline_calls, before, after)


def test_a_function_keeps_what_any_of_its_calls_needs():
    before = """\
        func f(%x: f64):
          %g: function = function {shared=True}
          with (%self: function, %a: f64, %b: f64):
            %0 = sin %a
            %1 = cos %a
            %2 = tan %b
            return %0, %1, %2
          %3: f64, %4: f64, %5: f64 = call %g, %x, %x
          %6: f64, %7: f64, %8: f64 = call %g, %3, %x
          return %7
        """
    after = """\
        func f(%x: f64):
          %g: function = function {shared=True}
          with (%self: function, %a: f64):
            %0 = sin %a
            %1 = cos %a
            yield %0, %1
          %2: f64, %3: f64 = call %g, %x
          %4: f64, %5: f64 = call %g, %2
          return %5
        """
    turns(drop_dead_code, before, after)
