<?php
// The test knows the site by its address.
remove_action('template_redirect', 'redirect_canonical');
