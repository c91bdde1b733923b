package testbed

import (
	"io"
	"net/http"
	"strconv"
	"strings"
)

// Scrape returns the metrics at address, or "" while nothing answers there.
func Scrape(t T, address string) string {
	t.Helper()
	response, err := http.Get("http://" + address + "/metrics")
	if err != nil {
		return ""
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	Must(t, err)
	return string(body)
}

// Metric returns the value of one series, or 0 if it is absent.
func Metric(t T, address, series string) float64 {
	t.Helper()
	_, rest, _ := strings.Cut(Scrape(t, address), "\n"+series+" ")
	text, _, _ := strings.Cut(rest, "\n")
	value, _ := strconv.ParseFloat(text, 64)
	return value
}

// HasSeries reports whether address serves a line just now.
func HasSeries(address, line string) bool {
	response, err := http.Get("http://" + address + "/metrics")
	if err != nil {
		return false
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body)
	return strings.Contains(string(text), line+"\n")
}
