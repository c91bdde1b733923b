package store

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/minio/minio-go/v7/pkg/credentials"
	"gopkg.in/ini.v1"
)

// chain is the library's, but for a failure: that one then goes on anonymously, and hides the cause.
type chain struct {
	credentials.Chain
	// failure is the error if no provider has any.
	failure error
	// asked is when they were last read.
	asked time.Time
}

// credentialsOf takes the named file alone, or else looks where Amazon's tools do.
func credentialsOf(a Address) *credentials.Credentials {
	c := &chain{}
	if a.CredentialsFile != "" {
		c.Providers = []credentials.Provider{namedFile(a.CredentialsFile)}
		c.failure = fmt.Errorf("%s cannot be read, or has no credentials; it needs the lines [default], aws_access_key_id = ... and aws_secret_access_key = ... as in ~/.aws/credentials", a.CredentialsFile)
		return credentials.New(c)
	}
	c.Providers = []credentials.Provider{&credentials.EnvAWS{}, &credentials.EnvMinio{}, &credentials.FileAWSCredentials{}}
	if !strings.EqualFold(os.Getenv("AWS_EC2_METADATA_DISABLED"), "true") {
		c.Providers = append(c.Providers, &credentials.IAM{Client: &http.Client{Timeout: 5 * time.Second}})
	}
	c.failure = errors.New("there are no credentials for S3; name a file with them, set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or give this machine a role")
	return credentials.New(c)
}

func (c *chain) RetrieveWithCredContext(context *credentials.CredContext) (credentials.Value, error) {
	value, err := c.Chain.RetrieveWithCredContext(context)
	if c.asked = time.Now(); err == nil && (value.AccessKeyID == "" || value.SecretAccessKey == "") {
		err = c.failure
	}
	return value, err
}

// IsExpired has them read again each minute, so that a new key in the file needs no restart.
func (c *chain) IsExpired() bool { return c.Chain.IsExpired() || time.Since(c.asked) > time.Minute }

// namedFile is read in either letter case, as Amazon's tools read it. The library's reader does not, and runs a program if the file names one.
type namedFile string

func (f namedFile) RetrieveWithCredContext(*credentials.CredContext) (credentials.Value, error) {
	return f.Retrieve()
}

func (f namedFile) Retrieve() (credentials.Value, error) {
	file, err := ini.InsensitiveLoad(string(f))
	if err != nil {
		return credentials.Value{}, err
	}
	value := func(key string) string { return file.Section("default").Key(key).String() }
	return credentials.Value{
		AccessKeyID: value("aws_access_key_id"), SecretAccessKey: value("aws_secret_access_key"), SessionToken: value("aws_session_token"), SignerType: credentials.SignatureV4,
	}, nil
}

func (namedFile) IsExpired() bool { return false }
