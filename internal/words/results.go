package words

// Results that mountgate and its kubectl plugin both report.

// HistoryAccepted says what backup --accept-history has done.
func HistoryAccepted(accepted bool) string {
	if accepted {
		return "Accepted: the backups of the cluster as it is now count."
	}
	return "Nothing was accepted: this backup shows no new history that needs it."
}
