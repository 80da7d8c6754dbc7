; A fast checksum, for noticing accidents. Each step can be undone, so a change to one word always shows.

declare i64 @llvm.fshl.i64(i64, i64, i64)

define internal i64 @stir(i64 %state, i64 %word) nounwind alwaysinline {
  %mixed = xor i64 %state, %word
  %spread = mul i64 %mixed, -7046029254386353131
  %turned = call i64 @llvm.fshl.i64(i64 %spread, i64 %spread, i64 29)
  ret i64 %turned
}

define internal i64 @stir_from(i64 %state, ptr %block, i64 %k) nounwind alwaysinline {
  %at = getelementptr i64, ptr %block, i64 %k
  %word = load i64, ptr %at, align 1
  %next = call i64 @stir(i64 %state, i64 %word)
  ret i64 %next
}

; Of `blocks` times 32 bytes, at least one. Four chains hide the latency of the product.
define i64 @enzpy_checksum(ptr %data, i64 %blocks) nounwind {
entry:
  br label %each
each:
  %k = phi i64 [0, %entry], [%following, %each]
  %a = phi i64 [1, %entry], [%a.next, %each]
  %b = phi i64 [2, %entry], [%b.next, %each]
  %c = phi i64 [3, %entry], [%c.next, %each]
  %d = phi i64 [4, %entry], [%d.next, %each]
  %block = getelementptr [4 x i64], ptr %data, i64 %k
  %a.next = call i64 @stir_from(i64 %a, ptr %block, i64 0)
  %b.next = call i64 @stir_from(i64 %b, ptr %block, i64 1)
  %c.next = call i64 @stir_from(i64 %c, ptr %block, i64 2)
  %d.next = call i64 @stir_from(i64 %d, ptr %block, i64 3)
  %following = add i64 %k, 1
  %more = icmp ult i64 %following, %blocks
  br i1 %more, label %each, label %done
done:
  %one = call i64 @stir(i64 0, i64 %a.next)
  %two = call i64 @stir(i64 %one, i64 %b.next)
  %three = call i64 @stir(i64 %two, i64 %c.next)
  %four = call i64 @stir(i64 %three, i64 %d.next)
  ret i64 %four
}
