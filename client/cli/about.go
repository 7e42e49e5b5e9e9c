package cli

import (
	"context"
	"runtime"

	"github.com/spf13/cobra"

	"github.com/zero/zero/schemas"
)

func (a *app) schema() *cobra.Command {
	return a.offline(&cobra.Command{
		Use:     "schema",
		Short:   "Print the JSON Schema of a spec",
		Long:    `Print the JSON Schema of a spec. An editor completes and checks a spec whose "$schema" names that file.`,
		Example: "  zero schema > spec.schema.json",
	}, func(context.Context, []string) error {
		a.out.write(string(schemas.SpecSchema))
		return nil
	})
}

func (a *app) version() *cobra.Command {
	return a.offline(&cobra.Command{
		Use:     "version",
		Short:   "Print this program's version",
		Example: "  zero version",
	}, func(context.Context, []string) error {
		a.result(map[string]string{"version": Version, "go": runtime.Version(), "architecture": runtime.GOARCH}, "zero %s", Version)
		return nil
	})
}
