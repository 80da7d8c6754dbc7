; Where generated code meets Python: the test of the arrays that it is given, and its calls back.

; The head of NumPy's array object.
%Array = type {
  i64, ; 0 references
  ptr, ; 1 type
  ptr, ; 2 data
  i32, ; 3 ndim
  ptr, ; 4 shape
  ptr, ; 5 strides
  ptr, ; 6 base
  ptr, ; 7 dtype
  i32  ; 8 flags
}

; What compiled code needs of one of its arguments.
%ArraySpec = type {
  ptr, ; 0 dtype
  i32, ; 1 position: among the arguments
  i32, ; 2 ndim
  i32, ; 3 flags: those that must be set
  i32, ; 4 primal: the position of the array that this is a shadow of, or -1
  i32, ; 5 uses: 1 if it is written, plus 2 if it is mirrored
  i32, ; 6 itemsize
  i32, ; 7 argument: this and the next two are as in `Parameter`
  i32, ; 8 family
  i32  ; 9 copy_written
}

@PyBytes_Type = external global i8
@_Py_NoneStruct = external global i8

declare i64 @llvm.abs.i64(i64, i1)
declare i64 @llvm.smax.i64(i64, i64)
declare i64 @llvm.smin.i64(i64, i64)
declare void @Py_DecRef(ptr)
declare ptr @PyBytes_AsString(ptr)
declare ptr @PyBytes_FromStringAndSize(ptr, i64)
declare i64 @PyBytes_Size(ptr)
declare ptr @PyLong_FromLongLong(i64)
declare ptr @PyObject_CallFunctionObjArgs(ptr, ...)

; Calls `handler(number, bytes)`. It answers None, bytes for the slots, or an array whose address goes in the first
; slot. Returns 1 if it raised.
define i32 @enzpy_call_python(ptr %frame, i64 %number, ptr %slots, i64 %size) nounwind {
entry:
  %gil = call i32 @PyGILState_Ensure()
  %handler.at = getelementptr %Frame, ptr %frame, i32 0, i32 1
  %handler = load ptr, ptr %handler.at
  %boxed = call ptr @PyLong_FromLongLong(i64 %number)
  %bytes = call ptr @PyBytes_FromStringAndSize(ptr %slots, i64 %size)
  %no_number = icmp eq ptr %boxed, null
  %no_bytes = icmp eq ptr %bytes, null
  %no_memory = or i1 %no_number, %no_bytes
  br i1 %no_memory, label %done, label %ask
ask:
  %answer = call ptr (ptr, ...) @PyObject_CallFunctionObjArgs(ptr %handler, ptr %boxed, ptr %bytes, ptr null)
  %raised = icmp eq ptr %answer, null
  br i1 %raised, label %done, label %answered
answered:
  %none = icmp eq ptr %answer, @_Py_NoneStruct
  br i1 %none, label %drop, label %classify
classify:
  %type.at = getelementptr %Array, ptr %answer, i32 0, i32 1
  %type = load ptr, ptr %type.at
  %is_bytes = icmp eq ptr %type, @PyBytes_Type
  br i1 %is_bytes, label %numbers, label %array
numbers:
  %contents = call ptr @PyBytes_AsString(ptr %answer)
  %length = call i64 @PyBytes_Size(ptr %answer)
  call void @llvm.memcpy.p0.p0.i64(ptr %slots, ptr %contents, i64 %length, i1 false)
  br label %drop
array:
  %data.at = getelementptr %Array, ptr %answer, i32 0, i32 2
  %data = load ptr, ptr %data.at
  store ptr %data, ptr %slots
  br label %drop
drop:
  call void @Py_DecRef(ptr %answer)
  br label %done
done:
  %status = phi i32 [1, %entry], [1, %ask], [0, %drop]
  call void @Py_DecRef(ptr %boxed)
  call void @Py_DecRef(ptr %bytes)
  call void @PyGILState_Release(i32 %gil)
  ret i32 %status
}

; Whether the arrays can be used just as they are. Any doubt is left to `runtime/arrays.py`, which then says
; `trusted`: that none of them overlap in a way that matters.
define i1 @enzpy_arrays_fit(ptr %args, ptr %ndarray, ptr %specs, i64 %count, i1 %trusted) nounwind {
entry:
  %bounds = alloca [2 x i64], i64 %count
  br label %each
each:
  %k = phi i64 [0, %entry], [%following, %next]
  %spec = getelementptr %ArraySpec, ptr %specs, i64 %k
  %position = call i64 @spec_field(ptr %spec, i64 1)
  %array.at = getelementptr ptr, ptr %args, i64 %position
  %array = load ptr, ptr %array.at
  %right = call i1 @is_of_kind(ptr %array, ptr %ndarray, ptr %spec)
  br i1 %right, label %pair, label %misfit
pair:
  %primal_position = call i64 @spec_field(ptr %spec, i64 4)
  %is_primal = icmp slt i64 %primal_position, 0
  br i1 %is_primal, label %locate, label %compare
compare:
  %primal.at = getelementptr ptr, ptr %args, i64 %primal_position
  %primal = load ptr, ptr %primal.at
  %alike = call i1 @same_layout(ptr %array, ptr %primal)
  br i1 %alike, label %locate, label %misfit
locate:
  br i1 %trusted, label %next, label %measure
measure:
  %own = getelementptr [2 x i64], ptr %bounds, i64 %k
  %apart = call i1 @find_bounds(ptr %array, ptr %spec, ptr %own)
  br i1 %apart, label %against, label %misfit
against:
  %clash = call i1 @meets_an_earlier(ptr %args, ptr %specs, ptr %bounds, i64 %k)
  br i1 %clash, label %misfit, label %next
next:
  %following = add i64 %k, 1
  %more = icmp ult i64 %following, %count
  br i1 %more, label %each, label %fit
fit:
  ret i1 true
misfit:
  ret i1 false
}

define internal i64 @spec_field(ptr %spec, i64 %field) nounwind alwaysinline {
  %after_dtype = add i64 %field, 1
  %at = getelementptr i32, ptr %spec, i64 %after_dtype
  %narrow = load i32, ptr %at
  %wide = sext i32 %narrow to i64
  ret i64 %wide
}

define internal i64 @rank_of(ptr %array) nounwind alwaysinline {
  %at = getelementptr %Array, ptr %array, i32 0, i32 3
  %narrow = load i32, ptr %at
  %wide = sext i32 %narrow to i64
  ret i64 %wide
}

define internal i64 @extent_of(ptr %array, i64 %axis) nounwind alwaysinline {
  %shape.at = getelementptr %Array, ptr %array, i32 0, i32 4
  %shape = load ptr, ptr %shape.at
  %at = getelementptr i64, ptr %shape, i64 %axis
  %extent = load i64, ptr %at
  ret i64 %extent
}

; Zero for an axis that is too short for its stride to matter.
define internal i64 @stride_of(ptr %array, i64 %axis) nounwind alwaysinline {
  %strides.at = getelementptr %Array, ptr %array, i32 0, i32 5
  %strides = load ptr, ptr %strides.at
  %at = getelementptr i64, ptr %strides, i64 %axis
  %stride = load i64, ptr %at
  %extent = call i64 @extent_of(ptr %array, i64 %axis)
  %matters = icmp sgt i64 %extent, 1
  %result = select i1 %matters, i64 %stride, i64 0
  ret i64 %result
}

define internal i1 @is_of_kind(ptr %array, ptr %ndarray, ptr %spec) nounwind alwaysinline {
  %type.at = getelementptr %Array, ptr %array, i32 0, i32 1
  %type = load ptr, ptr %type.at
  %plain = icmp eq ptr %type, %ndarray
  br i1 %plain, label %look, label %no
look:
  %dtype.at = getelementptr %Array, ptr %array, i32 0, i32 7
  %dtype = load ptr, ptr %dtype.at
  %wanted_dtype = load ptr, ptr %spec
  %same_dtype = icmp eq ptr %dtype, %wanted_dtype
  %ndim = call i64 @rank_of(ptr %array)
  %wanted_ndim = call i64 @spec_field(ptr %spec, i64 2)
  %same_rank = icmp eq i64 %ndim, %wanted_ndim
  %flags.at = getelementptr %Array, ptr %array, i32 0, i32 8
  %narrow_flags = load i32, ptr %flags.at
  %flags = zext i32 %narrow_flags to i64
  %wanted_flags = call i64 @spec_field(ptr %spec, i64 3)
  %present = and i64 %flags, %wanted_flags
  %all_flags = icmp eq i64 %present, %wanted_flags
  %same_type = and i1 %same_dtype, %same_rank
  %result = and i1 %same_type, %all_flags
  ret i1 %result
no:
  ret i1 false
}

define internal i1 @same_layout(ptr %shadow, ptr %primal) nounwind {
entry:
  %ndim = call i64 @rank_of(ptr %primal)
  br label %test
test:
  %axis = phi i64 [0, %entry], [%following, %compare]
  %more = icmp ult i64 %axis, %ndim
  br i1 %more, label %compare, label %done
compare:
  %extent = call i64 @extent_of(ptr %shadow, i64 %axis)
  %wanted_extent = call i64 @extent_of(ptr %primal, i64 %axis)
  %stride = call i64 @stride_of(ptr %shadow, i64 %axis)
  %wanted_stride = call i64 @stride_of(ptr %primal, i64 %axis)
  %same_extent = icmp eq i64 %extent, %wanted_extent
  %same_stride = icmp eq i64 %stride, %wanted_stride
  %same = and i1 %same_extent, %same_stride
  %following = add i64 %axis, 1
  br i1 %same, label %test, label %done
done:
  %result = phi i1 [true, %test], [false, %compare]
  ret i1 %result
}

; Stores the array's first address and the one past its last; both are zero if it is empty. Returns false if it is
; written or mirrored and two of its elements may share memory, or if it is mirrored and sparse.
define internal i1 @find_bounds(ptr %array, ptr %spec, ptr %bounds) nounwind {
entry:
  %ndim = call i64 @rank_of(ptr %array)
  %itemsize = call i64 @spec_field(ptr %spec, i64 6)
  %uses = call i64 @spec_field(ptr %spec, i64 5)
  %read_only = icmp eq i64 %uses, 0
  %data.at = getelementptr %Array, ptr %array, i32 0, i32 2
  %data = load i64, ptr %data.at
  %past_first = add i64 %data, %itemsize
  br label %test
test:
  %axis = phi i64 [0, %entry], [%following, %widen]
  %low = phi i64 [%data, %entry], [%lower, %widen]
  %high = phi i64 [%past_first, %entry], [%higher, %widen]
  %bytes = phi i64 [%itemsize, %entry], [%more_bytes, %widen]
  %more = icmp ult i64 %axis, %ndim
  br i1 %more, label %look, label %done
look:
  %extent = call i64 @extent_of(ptr %array, i64 %axis)
  %empty = icmp eq i64 %extent, 0
  br i1 %empty, label %done, label %filled
filled:
  %single = icmp eq i64 %extent, 1
  %harmless = or i1 %single, %read_only
  br i1 %harmless, label %widen, label %inspect
inspect:
  %clear = call i1 @steps_over_inner_axes(ptr %array, i64 %axis, i64 %itemsize)
  br i1 %clear, label %widen, label %folded
widen:
  %stride = call i64 @stride_of(ptr %array, i64 %axis)
  %last = sub i64 %extent, 1
  %reach = mul i64 %last, %stride
  %down = call i64 @llvm.smin.i64(i64 %reach, i64 0)
  %up = call i64 @llvm.smax.i64(i64 %reach, i64 0)
  %lower = add i64 %low, %down
  %higher = add i64 %high, %up
  %more_bytes = mul i64 %bytes, %extent
  %following = add i64 %axis, 1
  br label %test
done:
  %first = phi i64 [%low, %test], [0, %look]
  %end = phi i64 [%high, %test], [0, %look]
  store i64 %first, ptr %bounds
  %end.at = getelementptr i64, ptr %bounds, i64 1
  store i64 %end, ptr %end.at
  %span = sub i64 %end, %first
  %fourfold = mul i64 %bytes, 4
  %widest = add i64 %fourfold, 4096
  %near = icmp ule i64 %span, %widest
  %not_mirrored = icmp ult i64 %uses, 2
  %fits = or i1 %near, %not_mirrored
  ret i1 %fits
folded:
  ret i1 false
}

; Whether one step along the axis passes all that the axes with no longer strides can reach.
define internal i1 @steps_over_inner_axes(ptr %array, i64 %axis, i64 %itemsize) nounwind {
entry:
  %ndim = call i64 @rank_of(ptr %array)
  %signed = call i64 @stride_of(ptr %array, i64 %axis)
  %step = call i64 @llvm.abs.i64(i64 %signed, i1 false)
  br label %each
each:
  %other = phi i64 [0, %entry], [%following, %each]
  %covered = phi i64 [%itemsize, %entry], [%total, %each]
  %other_signed = call i64 @stride_of(ptr %array, i64 %other)
  %other_step = call i64 @llvm.abs.i64(i64 %other_signed, i1 false)
  %extent = call i64 @extent_of(ptr %array, i64 %other)
  %last = sub i64 %extent, 1
  %reach = mul i64 %last, %other_step
  %no_longer = icmp ule i64 %other_step, %step
  %distinct = icmp ne i64 %other, %axis
  %inner = and i1 %no_longer, %distinct
  %added = select i1 %inner, i64 %reach, i64 0
  %total = add i64 %covered, %added
  %following = add i64 %other, 1
  %more = icmp ult i64 %following, %ndim
  br i1 %more, label %each, label %done
done:
  %result = icmp uge i64 %step, %total
  ret i1 %result
}

; Two arrays may overlap only if neither is written, and they are not a shadow and a primal. Nor may a written
; copy be parted from the rest of its argument.
define internal i1 @meets_an_earlier(ptr %args, ptr %specs, ptr %bounds, i64 %k) nounwind {
entry:
  %spec = getelementptr %ArraySpec, ptr %specs, i64 %k
  %uses = call i64 @spec_field(ptr %spec, i64 5)
  %primal = call i64 @spec_field(ptr %spec, i64 4)
  %argument = call i64 @spec_field(ptr %spec, i64 7)
  %family = call i64 @spec_field(ptr %spec, i64 8)
  %copy_written = call i64 @spec_field(ptr %spec, i64 9)
  %low.at = getelementptr [2 x i64], ptr %bounds, i64 %k, i64 0
  %high.at = getelementptr [2 x i64], ptr %bounds, i64 %k, i64 1
  %low = load i64, ptr %low.at
  %high = load i64, ptr %high.at
  br label %test
test:
  %j = phi i64 [0, %entry], [%following, %compare], [%following, %closer]
  %more = icmp ult i64 %j, %k
  br i1 %more, label %compare, label %done
compare:
  %other = getelementptr %ArraySpec, ptr %specs, i64 %j
  %other_uses = call i64 @spec_field(ptr %other, i64 5)
  %other_primal = call i64 @spec_field(ptr %other, i64 4)
  %other_low.at = getelementptr [2 x i64], ptr %bounds, i64 %j, i64 0
  %other_high.at = getelementptr [2 x i64], ptr %bounds, i64 %j, i64 1
  %other_low = load i64, ptr %other_low.at
  %other_high = load i64, ptr %other_high.at
  %starts_before = icmp ult i64 %low, %other_high
  %ends_after = icmp ult i64 %other_low, %high
  %overlap = and i1 %starts_before, %ends_after
  %either_uses = or i64 %uses, %other_uses
  %writes = and i64 %either_uses, 1
  %any_written = icmp ne i64 %writes, 0
  %signs = xor i64 %primal, %other_primal
  %mixed = icmp slt i64 %signs, 0
  %other_argument = call i64 @spec_field(ptr %other, i64 7)
  %other_family = call i64 @spec_field(ptr %other, i64 8)
  %other_copy_written = call i64 @spec_field(ptr %other, i64 9)
  %together = icmp eq i64 %argument, %other_argument
  %unrelated = icmp ne i64 %family, %other_family
  %copies_written = or i64 %copy_written, %other_copy_written
  %any_copy_written = icmp ne i64 %copies_written, 0
  %parted = and i1 %together, %unrelated
  %stale = and i1 %parted, %any_copy_written
  %in_place = or i1 %any_written, %mixed
  %matters = or i1 %in_place, %stale
  %clash = and i1 %overlap, %matters
  %following = add i64 %j, 1
  br i1 %clash, label %closer, label %test
closer:
  %rows = call { i64, i64 } @rows_of(ptr %args, ptr %spec, i64 %low, i64 %high)
  %other_rows = call { i64, i64 } @rows_of(ptr %args, ptr %other, i64 %other_low, i64 %other_high)
  %gap = sub i64 %other_low, %low
  %apart = call i1 @interleave({ i64, i64 } %rows, { i64, i64 } %other_rows, i64 %gap)
  br i1 %apart, label %test, label %done
done:
  %result = phi i1 [false, %test], [true, %closer]
  ret i1 %result
}

; The array's longest stride, and how many bytes the other axes span from each step along that one.
define internal { i64, i64 } @rows_of(ptr %args, ptr %spec, i64 %low, i64 %high) nounwind {
entry:
  %position = call i64 @spec_field(ptr %spec, i64 1)
  %array.at = getelementptr ptr, ptr %args, i64 %position
  %array = load ptr, ptr %array.at
  %ndim = call i64 @rank_of(ptr %array)
  %span = sub i64 %high, %low
  br label %test
test:
  %axis = phi i64 [0, %entry], [%following, %look]
  %period = phi i64 [1, %entry], [%longest, %look]
  %width = phi i64 [%span, %entry], [%chosen, %look]
  %more = icmp ult i64 %axis, %ndim
  br i1 %more, label %look, label %done
look:
  %signed = call i64 @stride_of(ptr %array, i64 %axis)
  %stride = call i64 @llvm.abs.i64(i64 %signed, i1 false)
  %extent = call i64 @extent_of(ptr %array, i64 %axis)
  %last = sub i64 %extent, 1
  %reach = mul i64 %last, %stride
  %rest = sub i64 %span, %reach
  %longer = icmp ugt i64 %stride, %period
  %longest = select i1 %longer, i64 %stride, i64 %period
  %chosen = select i1 %longer, i64 %rest, i64 %width
  %following = add i64 %axis, 1
  br label %test
done:
  %half = insertvalue { i64, i64 } poison, i64 %period, 0
  %rows = insertvalue { i64, i64 } %half, i64 %width, 1
  ret { i64, i64 } %rows
}

; Whether each has its own part of every row, as two columns of one matrix have. The other starts `gap` bytes later.
define internal i1 @interleave({ i64, i64 } %rows, { i64, i64 } %other_rows, i64 %gap) nounwind {
  %period = extractvalue { i64, i64 } %rows, 0
  %width = extractvalue { i64, i64 } %rows, 1
  %other_period = extractvalue { i64, i64 } %other_rows, 0
  %other_width = extractvalue { i64, i64 } %other_rows, 1
  %alike = icmp eq i64 %period, %other_period
  %remainder = srem i64 %gap, %period
  %positive = add i64 %remainder, %period
  %start = urem i64 %positive, %period
  %end = add i64 %start, %other_width
  %after = icmp uge i64 %start, %width
  %before_next = icmp ule i64 %end, %period
  %between = and i1 %after, %before_next
  %result = and i1 %alike, %between
  ret i1 %result
}
