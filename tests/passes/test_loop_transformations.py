"""The loop transformations, as whole texts before and after."""

from textwrap import dedent

from enzpy.compiler.ir.exact import show_exactly
from enzpy.compiler.ir.parser import parse
from enzpy.compiler.loops.stencils import gather_stencils
from enzpy.compiler.optimise.scalar.dead_code import drop_dead_code
from enzpy.compiler.schedule.cpu import reshape_loops


def turns(transform, before, after):
    assert show_exactly(drop_dead_code(transform(parse(dedent(before))))) == dedent(after)


def test_a_nest_over_adjoining_rows_is_collapsed():
    before = """\
        func f(%x: *f64, %n: size, %m: size, %stride: size):
          for %i in range(%n):
            for %j in range(%m):
              store %x[%i * %stride, %j], 0.0
        """
    after = """\
        func f(%x: *f64, %n: size, %m: size, %stride: size):
          %0 = eq %m, %stride
          %1 = mul %n, %m
          %2 = select %0, 1, %n
          %3 = select %0, %1, %m
          for %i in range(%2) {cold=True}:
            for %j in range(%3):
              store %x[%i * %stride, %j], 0.0
        """
    turns(reshape_loops, before, after)


def test_a_loop_that_may_broadcast_gets_a_version_that_does_not():
    before = """\
        func f(%x: *f64, %y: *f64, %n: size, %last: size):
          for %i in range(%n):
            %0 = min %i, %last
            %1 = load %x[%0]
            store %y[%i], %1
        """
    after = """\
        func f(%x: *f64, %y: *f64, %n: size, %last: size):
          %0 = add %n, -1
          %1 = le %0, %last
          if %1:
            for %i in range(%n):
              %2 = load %x[%i]
              store %y[%i], %2
          else:
            for %i.1 in range(%n) {cold=True}:
              %3 = min %last, %i.1
              %4 = load %x[%3]
              store %y[%i.1], %4
        """
    turns(reshape_loops, before, after)


def test_the_ends_of_a_periodic_loop_are_split_off():
    before = """\
        func f(%x: *f64, %y: *f64, %n: size):
          for %i in range(%n) {parallel=True}:
            %0 = sub %i, 1
            %1 = wrap_index %0, %n
            %2 = load %x[%1]
            store %y[%i], %2
        """
    after = """\
        func f(%x: *f64, %y: *f64, %n: size):
          %0 = min %n, 1
          %1 = sub %n, %0
          for %2 in range(2) {cold=True}:
            %3 = eq %2, 0
            %4 = select %3, 0, %n
            %5 = select %3, %0, %n
            %6 = sub %5, %4
            for %7 in range(%6) {cold=True}:
              %i = add %4, %7
              %8 = sub %i, 1
              %9 = wrap_index %8, %n
              %10 = load %x[%9]
              store %y[%i], %10
            if %3:
              for %11 in range(%1) {parallel=True}:
                %i.1 = add %0, %11
                %12 = sub %i.1, 1
                %13 = load %x[%12]
                store %y[%i.1], %13
        """
    turns(reshape_loops, before, after)


def test_a_scatter_to_neighbours_adds_once():
    before = """\
        func f(%x: *f64, %d: *f64, %n: size):
          for %i in range(%n):
            %0 = load %x[%i]
            %1 = add %i, 1
            accumulate %d[%i], %0
            accumulate %d[%1], %0
        """
    after = """\
        func f(%x: *f64, %d: *f64, %n: size):
          %0 = for %i in range(%n) carry(%1 = -0.0):
            %2 = load %x[%i]
            %3 = add %1, %2 {}
            accumulate %d[%i], %3
            yield %2
          %4 = lt 0, %n
          if %4:
            accumulate %d[%n], %0
        """
    turns(gather_stencils, before, after)
