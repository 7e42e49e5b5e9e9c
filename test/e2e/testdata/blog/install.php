<?php
define('WP_INSTALLING', true);
define('WP_SITEURL', 'http://blog.test');
function wp_new_blog_notification() {}
require 'wp-load.php';
require ABSPATH . 'wp-admin/includes/upgrade.php';
if (!is_blog_installed()) {
	wp_install('Blog', 'admin', 'admin@blog.test', false, '', file_get_contents('/run/secrets/admin_password'));
	switch_theme('plain');
	file_put_contents(WP_CONTENT_DIR . '/uploads/logo.txt', 'from the installer');
}
