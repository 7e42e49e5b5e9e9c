package main

import (
	"github.com/spf13/cobra"

	"github.com/zero/zero/volumes/disk"
)

func thawCommand() *cobra.Command {
	return &cobra.Command{
		Use: "thaw", Short: "Thaw a volume if the agent dies during a snapshot", Args: cobra.NoArgs, Hidden: true,
		RunE: func(*cobra.Command, []string) error { return disk.ThawAfterParent() },
	}
}
