package service

import (
	"os"

	"github.com/go-json-experiment/json"
	"github.com/spf13/pflag"

	"github.com/zero/zero/client"
	"github.com/zero/zero/schemas/api"
)

// OpenClient reads the client.json that control has written, and gives its text and a client.
func OpenClient(file string) (text []byte, _ *client.Client, err error) {
	var config api.ClientConfig
	text, err = os.ReadFile(file)
	if err == nil {
		err = json.Unmarshal(text, &config)
	}
	if err != nil {
		return nil, nil, err
	}
	cluster, err := client.New(config)
	return text, cluster, err
}

// GivenFlags lists the flags that the user set, to pass them on.
func GivenFlags(flags *pflag.FlagSet) (args []string) {
	flags.VisitAll(func(flag *pflag.Flag) {
		values := []string{flag.Value.String()}
		if repeated, ok := flag.Value.(pflag.SliceValue); ok {
			values = repeated.GetSlice()
		}
		for _, value := range values {
			if flag.Changed {
				args = append(args, "--"+flag.Name+"="+value)
			}
		}
	})
	return args
}
