; The records that the rest of the library shares, and what it needs from libc and Python.
; Throughout, `%name.at` is the address of the field `name`.
; What runs seldom, or only around a system call, is `optnone`: the first call on a machine waits for this to compile.

; One native call's state: 256 bytes of its stack, of which this much is used.
%Frame = type {
  ptr,        ; 0 stack_limit: the lowest address that the thread's stack may safely reach
  [120 x i8], ; 1 record: belongs to generated code
  ptr,        ; 2 arena
  [2 x ptr],  ; 3 lists: the newest %Block of each
  ptr,        ; 4 stop: in a parallel task, the flag that Ctrl-C sets for the whole loop; else null
  i64         ; 5 interrupted: whether enzpy_interrupted has returned 1
}

; One thread's state, kept between calls.
%Arena = type {
  ptr,        ; 0 stack_limit
  i64,        ; 1 depth: how many frames are open
  i64,        ; 2 calls: how many outermost frames have ended; the clock by which blocks age
  i64,        ; 3 idle: the bytes on the free lists
  i64,        ; 4 trimmed: the last call in which a miss trimmed the free lists; -1 if memory ran out in this one
  i64,        ; 5 next_poll: when to look for signals again, in milliseconds
  [160 x ptr] ; 6 free: a list of %Block for each class
}

; The 64 bytes ahead of every allocation. Classes 0 and 1 are the stacks of the two lists; the rest are sizes.
%Block = type {
  ptr, ; 0 next: the next older block of the same list
  i64, ; 1 requested: the bytes that were asked for
  i64, ; 2 class
  i64, ; 3 reserved: the length of `memory`
  ptr, ; 4 memory: what the system gave; it holds this block or, for a stack, its contents
  i64  ; 5 needed: the last call that needed this much memory
}

; A growable stack is a block that holds this.
%Stack = type {
  ptr, ; 0 top
  ptr, ; 1 end
  ptr  ; 2 base
}

; One parallel loop, on its caller's stack.
%Job = type {
  ptr,       ; 0 caller: its %Frame
  ptr,       ; 1 task
  ptr,       ; 2 env
  i64,       ; 3 tasks
  i64,       ; 4 next: the first task that nobody has claimed
  i64,       ; 5 failed: the lowest failing task; -1 for one that Ctrl-C stopped
  i32,       ; 6 status: of that task
  i32,       ; 7 stop: the flag that %Frame.stop points to
  [120 x i8] ; 8 record: of that task's frame
}

%Timespec = type { i64, i64 }

declare i64 @llvm.ctlz.i64(i64, i1)
declare i64 @llvm.umax.i64(i64, i64)
declare i64 @llvm.umin.i64(i64, i64)
declare i64 @llvm.usub.sat.i64(i64, i64)
declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)
declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)

declare ptr @calloc(i64, i64)
declare i32 @clock_gettime(i32, ptr)
declare void @free(ptr)
declare i32 @posix_memalign(ptr, i64, i64)
declare i32 @pthread_attr_destroy(ptr)
declare i32 @pthread_attr_init(ptr)
declare i32 @pthread_attr_setstacksize(ptr, i64)
declare i32 @pthread_cond_broadcast(ptr)
declare i32 @pthread_cond_init(ptr, ptr)
declare i32 @pthread_cond_timedwait(ptr, ptr, ptr)
declare i32 @pthread_cond_wait(ptr, ptr)
declare i32 @pthread_create(ptr, ptr, ptr, ptr)
declare i32 @pthread_detach(ptr)
declare ptr @pthread_getspecific(i64)
declare i32 @pthread_key_create(ptr, ptr)
declare i32 @pthread_mutex_init(ptr, ptr)
declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_unlock(ptr)
declare ptr @pthread_self()
declare i32 @pthread_setspecific(i64, ptr)
declare i32 @sched_yield()

declare i32 @Py_AddPendingCall(ptr, ptr)
declare i32 @Py_MakePendingCalls()
declare i32 @PyErr_CheckSignals()
declare void @PyErr_Fetch(ptr, ptr, ptr)
declare void @PyErr_Restore(ptr, ptr, ptr)
declare i32 @PyGILState_Ensure()
declare void @PyGILState_Release(i32)
