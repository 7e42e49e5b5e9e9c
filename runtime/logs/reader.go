package logs

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"

	"github.com/zero/zero/schemas/api"
)

// Reader reads a log across its segments, and can go on when more is written.
type Reader struct {
	dir    string
	number int   // of the segment being read
	offset int64 // of its next record
	file   *os.File
	lines  *bufio.Reader
}

// NewReader starts this many records from the end of a log, or at its start for a negative number.
func NewReader(dir string, tail int) (*Reader, error) {
	r := &Reader{dir: dir, lines: bufio.NewReaderSize(nil, batchBytes)}
	if tail < 0 {
		return r, nil
	}
	ends := tail + 1 // the newline before the first wanted record is the last to pass
	for _, number := range slices.Backward(listSegments(dir)) {
		var err error
		r.number = number
		r.offset, ends, err = seekBack(segmentPath(dir, number), ends)
		if err != nil || ends == 0 {
			return r, err
		}
	}
	return r, nil
}

// seekBack finds the offset just after a file's nth newline from the end, or says how many more are needed.
func seekBack(path string, n int) (offset int64, missing int, err error) {
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return 0, n, nil
	} else if err != nil {
		return 0, n, err
	}
	defer file.Close()
	end, err := file.Seek(0, io.SeekEnd)
	for block := make([]byte, min(end, batchBytes)); end > 0 && err == nil; {
		start := max(end-batchBytes, 0)
		data := block[:end-start]
		_, err = file.ReadAt(data, start)
		for at := bytes.LastIndexByte(data, '\n'); at >= 0; at = bytes.LastIndexByte(data[:at], '\n') {
			n--
			if n == 0 {
				return start + int64(at) + 1, 0, err
			}
		}
		end = start
	}
	return 0, n, err
}

// Next returns the next record, or io.EOF when there is none for now.
func (r *Reader) Next() (api.LogLine, error) {
	for {
		record, err := r.nextRecord()
		if errors.Is(err, io.EOF) {
			numbers := listSegments(r.dir)
			later := slices.IndexFunc(numbers, func(n int) bool { return n > r.number })
			if later < 0 {
				return api.LogLine{}, io.EOF
			}
			// This segment is complete now, but may have grown since the last look.
			record, err = r.nextRecord()
			if errors.Is(err, io.EOF) {
				r.Close()
				r.number, r.offset = numbers[later], 0
				continue
			}
		}
		if err != nil {
			return api.LogLine{}, err
		}
		if line, ok := parseRecord(record); ok {
			return line, nil
		}
	}
}

func (r *Reader) nextRecord() ([]byte, error) {
	if r.file == nil {
		file, err := os.Open(segmentPath(r.dir, r.number))
		if errors.Is(err, fs.ErrNotExist) {
			return nil, io.EOF
		} else if err != nil {
			return nil, err
		}
		r.file = file
		r.rewind()
	}
	record, err := r.lines.ReadBytes('\n')
	if err != nil {
		r.rewind() // a record that is being written is read again, whole
		return nil, err
	}
	r.offset += int64(len(record))
	return record, nil
}

func (r *Reader) rewind() { r.lines.Reset(io.NewSectionReader(r.file, r.offset, 1<<62)) }

// Close releases the open segment.
func (r *Reader) Close() {
	if r.file != nil {
		r.file.Close()
		r.file = nil
	}
}
