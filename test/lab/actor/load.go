package main

import (
	"bufio"
	"bytes"
	"net/http"
	"os"
	"strconv"
	"time"
)

func number(r *http.Request, name string) int {
	value, _ := strconv.Atoi(r.FormValue(name))
	return value
}

// writeLog prints ?lines of 100 bytes, buffered as C's stdio would. With ?rate it keeps to so many a second.
func writeLog(_ http.ResponseWriter, r *http.Request) {
	const line = `level=info msg="answered a request" method=GET path=/orders/1234 status=200 bytes=5120 took=1.234ms` + "\n"
	out, began, rate := bufio.NewWriterSize(os.Stdout, 4096), time.Now(), number(r, "rate")
	defer out.Flush()
	for i := range number(r, "lines") {
		_, _ = out.WriteString(line)
		if rate > 0 && i%100 == 0 {
			time.Sleep(time.Until(began.Add(time.Duration(i) * time.Second / time.Duration(rate))))
		}
	}
}

// sendBytes answers with ?count bytes.
func sendBytes(w http.ResponseWriter, r *http.Request) {
	block, left := bytes.Repeat([]byte{'z'}, 256<<10), number(r, "count")
	w.Header().Set("Content-Length", strconv.Itoa(left))
	for ; left > 0; left -= len(block) {
		if _, err := w.Write(block[:min(left, len(block))]); err != nil {
			return
		}
	}
}
