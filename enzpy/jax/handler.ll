; What every XLA handler shares. The records are those of `xla/ffi/api/c_api.h`, which only ever grow at their ends.

%CallFrame = type {
  i64,    ; 0 size
  ptr,    ; 1 extension
  ptr,    ; 2 api
  ptr,    ; 3 context
  i32,    ; 4 stage
  %List,  ; 5 operands
  %List,  ; 6 results
  %List,  ; 7 the types and the names of the attributes
  ptr     ; 8 their values
}
%List = type { i64, ptr, i64, ptr, ptr } ; size, extension, count, types, items
%Buffer = type { i64, ptr, i32, ptr, i64, ptr } ; size, extension, dtype, data, rank, shape
%Scalar = type { i32, ptr } ; dtype, value
%Extension = type { i64, i32, ptr, ptr } ; size, type, next, metadata
%Metadata = type { i64, i64, ptr, i32, i32, i32 } ; size; the version's size, extension, major and minor; traits
%ErrorRequest = type { i64, ptr, ptr, i32 } ; size, extension, message, code

; A part of a message: a format for `snprintf`, and the slot that it shows. A null format ends the message.
%Piece = type { ptr, i32, i32 } ; format, kind (0 integer or string, 1 double, 2 float, 3 bool), slot

@true = private constant [5 x i8] c"True\00"
@false = private constant [6 x i8] c"False\00"

; Python sets these before XLA learns of the handler.
@entry = global ptr null
@floating_environment = global [256 x i8] zeroinitializer, align 16

declare i32 @fegetenv(ptr)
declare i32 @fesetenv(ptr)
declare i32 @snprintf(ptr, i64, ptr, ...)
declare i64 @strlen(ptr)
declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)
declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)
declare ptr @enzpy_alloc(ptr, i64, i32)
declare void @enzpy_begin(ptr)
declare void @enzpy_end(ptr)

; Returns null, or an error that XLA has made.
define ptr @handle(ptr %call) nounwind {
start:
  %frame = alloca [256 x i8], align 16
  %outer_environment = alloca [256 x i8], align 16
  %extension.at = getelementptr %CallFrame, ptr %call, i32 0, i32 1
  %extension = load ptr, ptr %extension.at
  %plain = icmp eq ptr %extension, null
  br i1 %plain, label %execute, label %extended
extended:
  %type.at = getelementptr %Extension, ptr %extension, i32 0, i32 1
  %type = load i32, ptr %type.at
  %is_handshake = icmp eq i32 %type, 1
  br i1 %is_handshake, label %handshake, label %execute
handshake:
  %metadata.at = getelementptr %Extension, ptr %extension, i32 0, i32 3
  %metadata = load ptr, ptr %metadata.at
  call void @state_version(ptr %metadata)
  ret ptr null
execute:
  ; XLA's threads flush tiny floats to zero, which Python does not, and threads that we start would inherit that.
  call i32 @fegetenv(ptr %outer_environment)
  call i32 @fesetenv(ptr @floating_environment)
  call void @enzpy_begin(ptr %frame)
  %call.at = getelementptr i8, ptr %frame, i64 8
  store ptr %call, ptr %call.at
  %status = call i32 @run(ptr %frame, ptr %call)
  %ok = icmp eq i32 %status, 0
  br i1 %ok, label %done, label %failed
failed:
  %made = call ptr @report(ptr %frame, ptr %call)
  br label %done
done:
  %error = phi ptr [null, %execute], [%made, %failed]
  call void @enzpy_end(ptr %frame)
  call i32 @fesetenv(ptr %outer_environment)
  ret ptr %error
}

; Stands in for `enzpy_interrupted`: XLA has no way to pass on a Python exception.
define i32 @never_interrupted(ptr %frame) nounwind {
  ret i32 0
}

define internal void @state_version(ptr %metadata) nounwind {
  %size.at = getelementptr %Metadata, ptr %metadata, i32 0, i32 1
  store i64 24, ptr %size.at
  %extension.at = getelementptr %Metadata, ptr %metadata, i32 0, i32 2
  store ptr null, ptr %extension.at
  %major.at = getelementptr %Metadata, ptr %metadata, i32 0, i32 3
  store i32 0, ptr %major.at
  %minor = load i32, ptr @minor_version
  %minor.at = getelementptr %Metadata, ptr %metadata, i32 0, i32 4
  store i32 %minor, ptr %minor.at
  %traits.at = getelementptr %Metadata, ptr %metadata, i32 0, i32 5
  store i32 0, ptr %traits.at
  ret void
}

define internal ptr @operand(ptr %call, i64 %k) nounwind {
  %items.at = getelementptr %CallFrame, ptr %call, i32 0, i32 5, i32 4
  %buffer = call ptr @item(ptr %items.at, i64 %k)
  ret ptr %buffer
}

define internal ptr @attribute(ptr %call, i64 %k) nounwind {
  %items.at = getelementptr %CallFrame, ptr %call, i32 0, i32 8
  %scalar = call ptr @item(ptr %items.at, i64 %k)
  %value.at = getelementptr %Scalar, ptr %scalar, i32 0, i32 1
  %value = load ptr, ptr %value.at
  ret ptr %value
}

define internal ptr @item(ptr %items.at, i64 %k) nounwind {
  %items = load ptr, ptr %items.at
  %at = getelementptr ptr, ptr %items, i64 %k
  %item = load ptr, ptr %at
  ret ptr %item
}

define internal ptr @data_of(ptr %buffer) nounwind {
  %at = getelementptr %Buffer, ptr %buffer, i32 0, i32 3
  %data = load ptr, ptr %at
  ret ptr %data
}

define internal ptr @shape_of(ptr %buffer) nounwind {
  %at = getelementptr %Buffer, ptr %buffer, i32 0, i32 5
  %shape = load ptr, ptr %at
  ret ptr %shape
}

define internal i64 @bytes_in(ptr %buffer, i64 %itemsize) nounwind {
start:
  %rank.at = getelementptr %Buffer, ptr %buffer, i32 0, i32 4
  %rank = load i64, ptr %rank.at
  %shape = call ptr @shape_of(ptr %buffer)
  br label %test
test:
  %axis = phi i64 [0, %start], [%following, %multiply]
  %bytes = phi i64 [%itemsize, %start], [%product, %multiply]
  %more = icmp slt i64 %axis, %rank
  br i1 %more, label %multiply, label %done
multiply:
  %size.at = getelementptr i64, ptr %shape, i64 %axis
  %size = load i64, ptr %size.at
  %product = mul i64 %bytes, %size
  %following = add i64 %axis, 1
  br label %test
done:
  ret i64 %bytes
}

; A copy of an operand that the code may write to; null if there is no memory for it.
define internal ptr @private_copy(ptr %frame, ptr %buffer, i64 %itemsize) nounwind {
  %bytes = call i64 @bytes_in(ptr %buffer, i64 %itemsize)
  %copy = call ptr @enzpy_alloc(ptr %frame, i64 %bytes, i32 0)
  %refused = icmp eq ptr %copy, null
  br i1 %refused, label %done, label %fill
fill:
  %data = call ptr @data_of(ptr %buffer)
  call void @llvm.memcpy.p0.p0.i64(ptr %copy, ptr %data, i64 %bytes, i1 false)
  br label %done
done:
  ret ptr %copy
}

; Answers a request for an array of the shape in the slots with one of XLA's results. False if that has another shape.
define internal i1 @lend_result(ptr %frame, i64 %k, ptr %slots, i64 %rank, i64 %zeroed_itemsize) nounwind {
start:
  %call.at = getelementptr i8, ptr %frame, i64 8
  %call = load ptr, ptr %call.at
  %items.at = getelementptr %CallFrame, ptr %call, i32 0, i32 6, i32 4
  %buffer = call ptr @item(ptr %items.at, i64 %k)
  %shape = call ptr @shape_of(ptr %buffer)
  br label %test
test:
  %axis = phi i64 [0, %start], [%following, %compare]
  %more = icmp slt i64 %axis, %rank
  br i1 %more, label %compare, label %lend
compare:
  %wanted.at = getelementptr i64, ptr %slots, i64 %axis
  %wanted = load i64, ptr %wanted.at
  %size.at = getelementptr i64, ptr %shape, i64 %axis
  %size = load i64, ptr %size.at
  %same = icmp eq i64 %wanted, %size
  %following = add i64 %axis, 1
  br i1 %same, label %test, label %misfit
lend:
  %data = call ptr @data_of(ptr %buffer)
  %bytes = call i64 @bytes_in(ptr %buffer, i64 %zeroed_itemsize)
  call void @llvm.memset.p0.i64(ptr %data, i8 0, i64 %bytes, i1 false)
  store ptr %data, ptr %slots
  ret i1 true
misfit:
  ret i1 false
}

; Leaves in the frame what a failed check would: the number of a message, and the slots that it shows.
define internal i32 @fail(ptr %frame, i64 %message, ptr %slots, i64 %size) nounwind {
  %failure.at = getelementptr i8, ptr %frame, i64 16
  store i64 %message, ptr %failure.at
  %details = getelementptr i8, ptr %frame, i64 24
  %fits = icmp ult i64 %size, 96
  %kept = select i1 %fits, i64 %size, i64 96
  call void @llvm.memcpy.p0.p0.i64(ptr %details, ptr %slots, i64 %kept, i1 false)
  ret i32 1
}

define internal ptr @report(ptr %frame, ptr %call) nounwind {
start:
  %text = alloca [2048 x i8]
  %request = alloca %ErrorRequest
  store i8 0, ptr %text
  %failure.at = getelementptr i8, ptr %frame, i64 16
  %failure = load i64, ptr %failure.at
  %first.at = getelementptr ptr, ptr @messages, i64 %failure
  %first = load ptr, ptr %first.at
  br label %test
test:
  %piece = phi ptr [%first, %start], [%following, %append]
  %format = load ptr, ptr %piece
  %ended = icmp eq ptr %format, null
  br i1 %ended, label %create, label %append
append:
  %used = call i64 @strlen(ptr %text)
  %end = getelementptr i8, ptr %text, i64 %used
  %room = sub i64 2048, %used
  %details = getelementptr i8, ptr %frame, i64 24
  call void @write_piece(ptr %end, i64 %room, ptr %piece, ptr %details)
  %following = getelementptr %Piece, ptr %piece, i64 1
  br label %test
create:
  store %ErrorRequest { i64 28, ptr null, ptr null, i32 3 }, ptr %request ; INVALID_ARGUMENT
  %message.at = getelementptr %ErrorRequest, ptr %request, i32 0, i32 2
  store ptr %text, ptr %message.at
  %api.at = getelementptr %CallFrame, ptr %call, i32 0, i32 2
  %api = load ptr, ptr %api.at
  %create_error.at = getelementptr i8, ptr %api, i64 48
  %create_error = load ptr, ptr %create_error.at
  %error = call ptr %create_error(ptr %request)
  ret ptr %error
}

define internal void @write_piece(ptr %text, i64 %room, ptr %piece, ptr %details) nounwind {
  %format = load ptr, ptr %piece
  %kind.at = getelementptr %Piece, ptr %piece, i32 0, i32 1
  %kind = load i32, ptr %kind.at
  %slot.at = getelementptr %Piece, ptr %piece, i32 0, i32 2
  %slot = load i32, ptr %slot.at
  %at = getelementptr i64, ptr %details, i32 %slot
  switch i32 %kind, label %word [i32 1, label %double  i32 2, label %float  i32 3, label %bool]
word:
  %word.value = load i64, ptr %at
  call i32 (ptr, i64, ptr, ...) @snprintf(ptr %text, i64 %room, ptr %format, i64 %word.value)
  ret void
double:
  %double.value = load double, ptr %at
  call i32 (ptr, i64, ptr, ...) @snprintf(ptr %text, i64 %room, ptr %format, double %double.value)
  ret void
float:
  %float.value = load float, ptr %at
  %widened = fpext float %float.value to double
  call i32 (ptr, i64, ptr, ...) @snprintf(ptr %text, i64 %room, ptr %format, double %widened)
  ret void
bool:
  %byte = load i8, ptr %at
  %truth = icmp ne i8 %byte, 0
  %name = select i1 %truth, ptr @true, ptr @false
  call i32 (ptr, i64, ptr, ...) @snprintf(ptr %text, i64 %room, ptr %format, ptr %name)
  ret void
}
