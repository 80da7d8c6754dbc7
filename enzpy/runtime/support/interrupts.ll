; Ctrl-C in long loops. Only the main thread runs Python's signal handlers; it tells the other threads of its
; parallel loop through their shared `stop` flag.

@main_thread = internal global ptr null
@deferred_exception = internal global [3 x ptr] zeroinitializer

; Returns 1 if the call must stop. The exception is then set on the main thread, where the call began.
define i32 @enzpy_interrupted(ptr %frame) nounwind {
  %own_stop = alloca i32
  store i32 0, ptr %own_stop
  %stop.at = getelementptr %Frame, ptr %frame, i32 0, i32 4
  %shared_stop = load ptr, ptr %stop.at
  %alone = icmp eq ptr %shared_stop, null
  %stop = select i1 %alone, ptr %own_stop, ptr %shared_stop
  %arena = call ptr @arena_of(ptr %frame)
  %stopped = call i1 @poll_signals(ptr %arena, ptr %stop)
  br i1 %stopped, label %report, label %carry_on
report:
  %interrupted.at = getelementptr %Frame, ptr %frame, i32 0, i32 5
  store i64 1, ptr %interrupted.at
  ret i32 1
carry_on:
  ret i32 0
}

; Sets `stop` if a signal handler raises, and returns it. Taking the GIL from a busy thread costs 5 ms, so handlers
; run at most every 100 ms.
define internal i1 @poll_signals(ptr %arena, ptr %stop) nounwind noinline {
  %time = alloca %Timespec
  %flag = load atomic i32, ptr %stop monotonic, align 4
  %already = icmp ne i32 %flag, 0
  br i1 %already, label %stopped, label %identify
identify:
  %thread = call ptr @pthread_self()
  %main_thread = load ptr, ptr @main_thread
  %is_main = icmp eq ptr %thread, %main_thread
  br i1 %is_main, label %read_clock, label %carry_on
read_clock:
  %clock = load i32, ptr @coarse_clock
  call i32 @clock_gettime(i32 %clock, ptr %time)
  %seconds = load i64, ptr %time
  %nanoseconds.at = getelementptr %Timespec, ptr %time, i32 0, i32 1
  %nanoseconds = load i64, ptr %nanoseconds.at
  %whole = mul i64 %seconds, 1000
  %fraction = udiv i64 %nanoseconds, 1000000
  %now = add i64 %whole, %fraction
  %next_poll.at = getelementptr %Arena, ptr %arena, i32 0, i32 5
  %next_poll = load i64, ptr %next_poll.at
  %due = icmp sge i64 %now, %next_poll
  br i1 %due, label %handle, label %carry_on
handle:
  %later = add i64 %now, 100
  store i64 %later, ptr %next_poll.at
  %raised = call i1 @run_handlers()
  br i1 %raised, label %raise, label %carry_on
raise:
  store atomic i32 1, ptr %stop monotonic, align 4
  br label %stopped
stopped:
  ret i1 true
carry_on:
  ret i1 false
}

define internal i1 @run_handlers() nounwind noinline optnone {
entry:
  %gil = call i32 @PyGILState_Ensure()
  %signalled = call i32 @PyErr_CheckSignals()
  %quiet = icmp eq i32 %signalled, 0
  br i1 %quiet, label %pending, label %done
pending:
  %deferred = call i32 @Py_MakePendingCalls()
  br label %done
done:
  %status = phi i32 [%signalled, %entry], [%deferred, %pending]
  call void @PyGILState_Release(i32 %gil)
  %raised = icmp ne i32 %status, 0
  ret i1 %raised
}

; A handler raised while the main thread waited for workers, and they finished without noticing. No status reports
; the exception, so put it aside until the next poll, ours or the interpreter's.
define internal void @defer_exception() nounwind cold noinline optnone {
  %value.at = getelementptr ptr, ptr @deferred_exception, i32 1
  %traceback.at = getelementptr ptr, ptr @deferred_exception, i32 2
  %gil = call i32 @PyGILState_Ensure()
  call void @PyErr_Fetch(ptr @deferred_exception, ptr %value.at, ptr %traceback.at)
  call i32 @Py_AddPendingCall(ptr @raise_deferred_exception, ptr null)
  call void @PyGILState_Release(i32 %gil)
  ret void
}

define internal i32 @raise_deferred_exception(ptr %unused) nounwind cold noinline optnone {
  %value.at = getelementptr ptr, ptr @deferred_exception, i32 1
  %traceback.at = getelementptr ptr, ptr @deferred_exception, i32 2
  %type = load ptr, ptr @deferred_exception
  %value = load ptr, ptr %value.at
  %traceback = load ptr, ptr %traceback.at
  %none = icmp eq ptr %type, null
  br i1 %none, label %carry_on, label %raise
raise:
  store ptr null, ptr @deferred_exception
  call void @PyErr_Restore(ptr %type, ptr %value, ptr %traceback)
  ret i32 -1
carry_on:
  ret i32 0
}
