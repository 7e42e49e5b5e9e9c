package main

import (
	"fmt"
	"log"
	"net/http"
	"os"
	"sync/atomic"
	"time"
)

// These routes measure how long a volume holds writes up.
func init() {
	var count, longest atomic.Int64
	// This starts to overwrite a file with a count of the writes, and syncs each. A write that fails ends the process.
	http.HandleFunc("/keep-writing/{path...}", func(w http.ResponseWriter, r *http.Request) {
		file, err := os.OpenFile("/"+r.PathValue("path"), os.O_WRONLY|os.O_CREATE|os.O_SYNC, 0o644)
		if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		go func() {
			for range time.Tick(5 * time.Millisecond) {
				began := time.Now()
				if _, err := file.WriteAt(fmt.Append(nil, count.Load()+1), 0); err != nil {
					log.Fatal(err)
				}
				longest.Store(max(longest.Load(), time.Since(began).Microseconds()))
				count.Add(1)
			}
		}()
	})
	// This gives that count, and the microseconds of the longest write since it was last asked.
	http.HandleFunc("/writes", func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprint(w, count.Load(), longest.Swap(0)) })
}
