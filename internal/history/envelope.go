package history

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path"
	"strings"
	"sync"

	"github.com/klauspost/compress/zstd"

	"github.com/mountgate/mountgate/internal/version"
	"github.com/mountgate/mountgate/internal/words"
)

// What every file of a timeline has around its content: a header in a frame that zstd skips, and then
// one frame of zstd with its checksum. So the program zstd alone gives the content.

// format is the one that this release writes.
const format = 1

// header ties a file to its name, so that one which is swapped, or another cluster's, is noticed.
type header struct {
	Format  int    `json:"format"`
	Release string `json:"release"`
	// Name is TIMELINE/FILE, with no .age.
	Name string `json:"name"`
	// Previous is, for changes, the digest of the write before their first, if there is one.
	Previous Digest `json:"previous,omitempty"`
}

const (
	skippableFrame = 0x184D2A5D
	maxHeader      = 4 << 10
	// window is how far back the compression looks, and so most of the memory that it takes.
	window = 1 << 20
)

func nameInHeader(name string) string {
	return path.Base(path.Dir(name)) + "/" + strings.TrimSuffix(path.Base(name), encryptedSuffix)
}

func writeHeader(w io.Writer, name string, previous Digest) error {
	text, _ := json.Marshal(header{Format: format, Release: version.String(), Name: nameInHeader(name), Previous: previous})
	frame := binary.LittleEndian.AppendUint32(nil, skippableFrame)
	_, err := w.Write(append(binary.LittleEndian.AppendUint32(frame, uint32(len(text))), text...))
	return err
}

var errNoHeader = errors.New("it does not begin as a file of mountgate's history does")

func readHeader(r io.Reader, name string) (h header, _ error) {
	var frame struct{ Magic, Length uint32 }
	if err := binary.Read(r, binary.LittleEndian, &frame); err != nil {
		return h, err
	} else if frame.Magic != skippableFrame || frame.Length > maxHeader {
		return h, errNoHeader
	}
	text := make([]byte, frame.Length)
	if _, err := io.ReadFull(r, text); err != nil {
		return h, err
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	switch err := decoder.Decode(&h); {
	case h.Format > format:
		return h, fmt.Errorf("it is in format %d, of mountgate %.64s; upgrade to that release", h.Format, words.Plain(h.Release))
	case err != nil || h.Format != format:
		return h, errNoHeader
	case h.Name != nameInHeader(name):
		return h, fmt.Errorf("it was written as %.200q, so it has been swapped or renamed", h.Name)
	}
	return h, nil
}

var compressors = sync.Pool{New: func() any {
	z, _ := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(window), zstd.WithZeroFrames(true), zstd.WithLowerEncoderMem(true)) // the options are valid
	return z
}}

// compressor must be given to endCompression.
func compressor(to io.Writer) *zstd.Encoder {
	z := compressors.Get().(*zstd.Encoder)
	z.Reset(to)
	return z
}

func endCompression(z *zstd.Encoder) error {
	err := z.Close()
	z.Reset(nil)
	compressors.Put(z)
	return err
}

var decompressors = sync.Pool{New: func() any {
	z, _ := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(window)) // the options are valid
	return z
}}

// unwrap has read take a file's content, and then reads to its end, where the checksum is.
func unwrap(file io.Reader, name string, read func(header, io.Reader) error) error {
	buffered := bufio.NewReader(file)
	h, err := readHeader(buffered, name)
	if err != nil {
		return err
	} else if _, err := buffered.Peek(1); err != nil {
		return err
	}
	z := decompressors.Get().(*zstd.Decoder)
	defer decompressors.Put(z)
	if err := z.Reset(buffered); err != nil {
		return err
	} else if err := read(h, z); err != nil {
		return err
	}
	_, err = io.Copy(io.Discard, z)
	return err
}
