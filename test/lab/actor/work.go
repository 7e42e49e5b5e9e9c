package main

import (
	"errors"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
)

// These routes let it stand in for a job, a database and a service.
func init() {
	http.HandleFunc("/exit/{code}", exit)
	http.HandleFunc("/write/{offset}/{path...}", write)
	http.HandleFunc("/workload", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, os.Getenv("ZAROZ_WORKLOAD")) })
}

// exit answers, and then exits with a code.
func exit(w http.ResponseWriter, r *http.Request) {
	code, _ := strconv.Atoi(r.PathValue("code"))
	w.Header().Set("Content-Length", "0")
	_ = http.NewResponseController(w).Flush()
	<-r.Context().Done() // the caller has hung up, so it has the answer
	os.Exit(code)
}

// write puts the body into a file, and answers once it is synced.
func write(w http.ResponseWriter, r *http.Request) {
	offset, _ := strconv.ParseInt(r.PathValue("offset"), 10, 64)
	if err := writeAt("/"+r.PathValue("path"), offset, r.Body); err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
	}
}

func writeAt(path string, offset int64, data io.Reader) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o644)
	if err != nil {
		return err
	}
	defer file.Close()
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer dir.Close()
	_, err = io.Copy(io.NewOffsetWriter(file, offset), data)
	return errors.Join(err, file.Sync(), dir.Sync())
}
