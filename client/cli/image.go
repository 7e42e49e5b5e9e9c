package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/zero/zero/client"
	"github.com/zero/zero/schemas/api"
)

func (a *app) image() *cobra.Command {
	return noun("image", "Push, list and delete images that need no registry", a.imagePush(), a.imageList(), a.imageDelete())
}

func (a *app) imagePush() *cobra.Command {
	var name string
	cmd := a.online(&cobra.Command{
		Use:   "push FILE",
		Short: "Store the images of an OCI or docker save archive",
		Example: `  zero image push web.tar
  zero image push web.tar --name web:2
  docker save web:1 | zero image push -`,
		ValidArgsFunction: completeFile,
	}, func(ctx context.Context, args []string) error {
		archive, err := openArchive(args[0])
		if errors.Is(err, os.ErrNotExist) {
			return fmt.Errorf("%w; push takes an archive, such as `docker save IMAGE -o FILE` writes", err)
		} else if err != nil {
			return err
		}
		defer archive.Close()
		if a.notes.live {
			a.progress("Pushing " + inputName(args[0]) + "…")
		}
		pushed, err := client.Send[api.Images](ctx, a.control, api.PushImage.Endpoint, client.At().With("name", name), archive)
		a.notes.endProgress()
		if err != nil {
			return err
		}
		if a.json {
			a.out.document(pushed)
		}
		for _, image := range pushed.Images {
			a.tell("Pushed %s (%s, %s): %s", image.Name, strings.Join(image.Architectures, ", "), byteSize(image.SizeBytes), image.Digest)
		}
		return nil
	})
	cmd.Flags().StringVar(&name, "name", "", "the `NAME` of the archive's one image (default: the name in the archive)")
	return cmd
}

func (a *app) imageList() *cobra.Command {
	return listVerb(a, "image list", "List pushed images", api.ListImages, listing[api.Image]{
		header: "NAME DIGEST ARCHITECTURES SIZE PUSHED",
		empty:  "No image has been pushed. `zero image push FILE` pushes one.",
		row: func(i api.Image) []string {
			return []string{i.Name, fmt.Sprintf("%.19s", i.Digest), strings.Join(i.Architectures, ","), byteSize(i.SizeBytes),
				ago(i.PushedAt)}
		},
	}, func(l api.Images) []api.Image { return l.Images })
}

func (a *app) imageDelete() *cobra.Command {
	return a.online(&cobra.Command{
		Use:               "delete NAME",
		Short:             "Remove a pushed image's name",
		Example:           "  zero image delete web:1",
		ValidArgsFunction: a.complete(a.imageNames),
	}, func(ctx context.Context, args []string) error {
		return a.remove(ctx, api.DeleteImage, client.At().With("name", args[0]), removal{Name: args[0]}, "Deleted the image "+args[0])
	})
}
